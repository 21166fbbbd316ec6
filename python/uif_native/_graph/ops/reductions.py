"""Reductions: native for float32, NumPy for the rest."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..epilogue import Activation
from ..ir import Array
from ..registry import operator
from ..tensor import Shape, Tensor, inverse, normalize_axis
from .arithmetic import activate, binary, elementwise, scalar


def _extreme(values: Array, axes: Shape, *, largest: bool) -> Any:
    low, high = (-np.inf, np.inf) if values.dtype.kind == "f" else (False, True)
    if values.dtype.kind in "iu":
        low, high = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    return values.max(axes, initial=low) if largest else values.min(axes, initial=high)


_IN_NUMPY: dict[str, Callable[[Array, Shape], Any]] = {
    "mean": lambda values, axes: values.sum(axes) / math.prod(values.shape[axis] for axis in axes),
    "sum": np.sum,
    "product": np.prod,
    "max": functools.partial(_extreme, largest=True),
    "min": functools.partial(_extreme, largest=False),
}


def reduce(kind: str, b: Builder, x: Tensor, axes: Shape) -> Tensor:
    """Over `axes`, which stay with size one."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if x.dtype != np.float32 or not x.size or kind == "product":
        out = b.empty(shape, x.dtype, x.order)
        return b.glue(lambda values: np.reshape(_IN_NUMPY[kind](values, axes), shape), [x], out)
    # The kernel reduces one run of axes. Those that are adjacent in memory already need no copy.
    first = min(map(x.order.index, axes), default=0)
    outer = x.order[:first]
    order = (*outer, *sorted(x.order[first:], key=lambda axis: axis not in axes))
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (outer, axes)]
    inner = x.size // math.prod(sizes)
    source = b.contiguous(x.transposed(order), (*sizes, inner))
    out = b.empty((sizes[0], inner), x.dtype)
    b.emit(kernels.reduce, kind, source, out)
    return b.reshape(out, [shape[axis] for axis in order]).transposed(inverse(order))


mean, total = functools.partial(reduce, "mean"), functools.partial(reduce, "sum")


def _sum_of_magnitudes(b: Builder, x: Tensor, axes: Shape) -> Tensor:
    if x.dtype != np.float32:
        return total(b, elementwise(b, np.abs, x), axes)
    return total(b, binary(b, "max", x, binary(b, "sub", scalar(0), x)), axes)


def _length(b: Builder, x: Tensor, axes: Shape) -> Tensor:
    squares = total(b, binary(b, "mul", x, x), axes)
    if x.dtype != np.float32:
        return elementwise(b, np.sqrt, squares)
    return activate(b, squares, activation=Activation("sqrt"))


def _register_reduction(name: str, function: Callable[[Builder, Tensor, Shape], Tensor]) -> None:
    @operator(name, static=["axes"])
    def run(
        b: Builder,
        x: Tensor,
        axes: Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        given = np.ravel([] if axes is None else axes).tolist()
        every = () if noop_with_empty_axes else range(x.rank)
        chosen = tuple(sorted({normalize_axis(axis, x.rank) for axis in given or every}))
        result = function(b, x, chosen)
        kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
        return result if keepdims else b.reshape(result, kept)


_register_reduction("ReduceMean", mean)
_register_reduction("ReduceSum", total)
_register_reduction("ReduceProd", functools.partial(reduce, "product"))
_register_reduction("ReduceMax", functools.partial(reduce, "max"))
_register_reduction("ReduceMin", functools.partial(reduce, "min"))
_register_reduction("ReduceL1", _sum_of_magnitudes)
_register_reduction("ReduceL2", _length)


@operator("ArgMax")
def arg_max(b: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    shape = (*x.shape[:axis], *([1] if keepdims else []), *x.shape[axis + 1 :])

    def find(values: Array) -> Any:
        if select_last_index:
            return (x.shape[axis] - 1 - np.flip(values, axis).argmax(axis)).reshape(shape)
        return values.argmax(axis).reshape(shape)

    return b.glue(find, [x], b.empty(shape, np.int64))
