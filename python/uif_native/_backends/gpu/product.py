"""Matrix products on a GPU."""

import math

import numpy as np

from ..._spec.types import is_8bit
from . import launch
from .arguments import Window
from .array import DeviceArray
from .launch import Axis, Operand
from .operation import Operation
from .weights import readable

_MOST_DOT_ROWS = 64  # For more, it pays to lay the right-hand factor out in blocks first.


def _suits_dot(left: DeviceArray, filters: DeviceArray) -> bool:
    runs_along_depth = left._steps[-1] == filters._steps[-1] == 1 and filters._steps[-2] != 1
    has_few_rows = left.size <= _MOST_DOT_ROWS * math.prod(filters.shape[:-2]) * filters.shape[-1]
    return left._gpu.BLOCK > 1 and runs_along_depth and has_few_rows and not is_8bit(left.dtype)


def multiply(operation: Operation) -> None:
    """Follows numpy.matmul's rules. The shapes have been checked, and the result is not empty."""
    a, b = operation.x.shape, operation.weights.shape
    has_rows, has_columns = len(a) > 1, len(b) > 1
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    rows, depth, columns = a[-2] if has_rows else 1, a[-1], b[-1] if has_columns else 1

    def as_matrices(array: DeviceArray) -> DeviceArray:
        return array[..., slice(None) if has_rows else None, slice(None) if has_columns else None]

    left = operation.x._broadcast((*batch, rows, depth))
    filters = (
        operation.weights.transpose(*range(len(b) - 2), -1, -2) if has_columns else operation.weights[None]
    )
    family, depth_step = "dot" if _suits_dot(left, filters) else "gemm", 1
    if family == "gemm":
        filters, depth_step = readable(filters, filters.ndim - 2, filters.ndim - 1)
    right = filters._broadcast((*batch, columns, depth))
    result = as_matrices(operation.result)
    residual = None if operation.residual is None else as_matrices(operation.residual)
    residual_steps = (result if residual is None else residual)._steps

    # Batch axes that share one right-hand matrix become further rows, where the strides allow.
    steps = (left._steps, (*right._steps[:-2], 0), result._steps, residual_steps)
    axes = launch.merge(launch.axes_of((*batch, rows), *steps))
    row_axis = axes.pop() if axes and axes[-1].steps[1] == 0 else Axis(1, (0, 0, 0, 0))
    operands = (
        Operand(left, [row_axis.steps[0]], left._steps[-1]),
        Operand(right, [right._steps[-2]], depth_step),
        Operand(result, [row_axis.steps[2]], result._steps[-1]),
        Operand(residual, [row_axis.steps[3]], residual_steps[-1]),
    )
    product = operation.product(family, math.prod(axis.size for axis in axes), row_axis.size, columns, depth)
    window = Window.pointwise(product.rows, depth)
    launch.multiply(operation.gpu, product, axes, [product.rows], operands, operation.epilogue, window)
