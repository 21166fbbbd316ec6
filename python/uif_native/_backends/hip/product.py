"""Matrix products on a GPU."""

import math

import numpy as np

from . import launch
from .array import DeviceArray
from .gpu import Gpu
from .launch import Axis, Operand
from .operation import Epilogue, Operation, Weights
from .transfer import Array


def matmul(gpu: Gpu, a: Array, b: Array | Weights, epilogue: Epilogue, out: Array | None = None) -> Array:
    """Follows numpy.matmul's rules. The caller has checked the shapes and types."""
    b_shape = (b.array if isinstance(b, Weights) else b).shape
    has_rows, has_columns = a.ndim > 1, len(b_shape) > 1
    batch = np.broadcast_shapes(a.shape[:-2], b_shape[:-2])
    rows, depth, columns = a.shape[-2] if has_rows else 1, a.shape[-1], b_shape[-1] if has_columns else 1
    shape = (*batch, *[rows] * has_rows, *[columns] * has_columns)
    operation = Operation(gpu, a, b, epilogue, shape, columns, out)
    if not operation.result.size:
        return operation.finish()

    def as_matrices(array: DeviceArray) -> DeviceArray:
        return array[..., slice(None) if has_rows else None, slice(None) if has_columns else None]

    left = operation.x._broadcast((*batch, rows, depth))
    right = (operation.weights if has_columns else operation.weights[:, None])._broadcast(
        (*batch, depth, columns)
    )
    result = as_matrices(operation.result)
    residual = None if operation.residual is None else as_matrices(operation.residual)
    residual_steps = (result if residual is None else residual)._steps

    # Batch axes that share one right-hand matrix become further rows, where the strides allow.
    steps = (left._steps, (*right._steps[:-2], 0), result._steps, residual_steps)
    axes = launch.merge(launch.axes_of((*batch, rows), *steps))
    row_axis = axes.pop() if axes and axes[-1].steps[1] == 0 else Axis(1, (0, 0, 0, 0))
    operands = (
        Operand(left, [row_axis.steps[0]], left._steps[-1]),
        Operand(right, [right._steps[-1]], right._steps[-2]),
        Operand(result, [row_axis.steps[2]], result._steps[-1]),
        Operand(residual, [row_axis.steps[3]], residual_steps[-1]),
    )
    kernel, tile = operation.tiled_kernel(
        "gemm", math.prod(axis.size for axis in axes), row_axis.size, columns
    )
    launch.run(kernel, tile, axes, [row_axis.size], columns, depth, operands, operation.epilogue)
    return operation.finish()
