"""Rarer operators that select, mark or reorder elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends.cpu.program import check_size
from ..._spec.narrow import STRING
from ..._spec.types import INT64, Array, DType
from .. import texts
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, Varying, axis_index, replaced
from .host import host
from .shapes import as_size


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


@expansion("Compress")
def compress(add: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.shape is not None and condition.rank != 1:
        raise ValueError(f"its condition must have one axis, not {condition.rank}")
    places = add("Squeeze", add("NonZero", condition), np.array([0], INT64))
    return add(
        "Gather", add("Reshape", x, np.array([-1], INT64)) if axis is None else x, places, axis=axis or 0
    )


@expansion("EyeLike")
def eye_like(add: Builder, x: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    if x.shape is not None and x.rank != 2:
        raise ValueError(f"its input must have two axes, not {x.rank}")
    ones = add("ConstantOfShape", add("Shape", x), value=np.ones(1, x.dtype if dtype is None else dtype))
    return add("Trilu", add("Trilu", ones, np.array(k, INT64)), np.array(k, INT64), upper=0)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Work:
    def mark(indices: Array, depth: Array, values: Array) -> Array:
        if depth.size != 1 or not depth.item() >= 1 or values.shape != (2,):
            raise ValueError(f"it needs one positive depth and two values, not {depth} and {values}")
        place, classes = _axis(axis, indices.ndim + 1), int(depth.item())
        shape = (*indices.shape[:place], classes, *indices.shape[place:])
        check_size(shape, values.dtype)
        result, flat = (
            np.full(shape, values[0]),
            np.trunc(indices.ravel()) if indices.dtype.kind == "f" else indices.ravel(),
        )
        (valid,) = np.nonzero((flat >= -float(classes)) & (flat < float(classes)))
        outer, inner = math.prod(shape[:place]), math.prod(shape[place + 1 :])
        result.reshape(outer, classes, inner)[valid // inner, flat[valid].astype(INT64), valid % inner] = (
            values[1]
        )
        return result

    def result() -> Sizes:
        place = axis_index(axis, indices.rank + 1)
        is_counted = depth.dtype.kind in "iu" and depth.shape in ((), (1,))
        return (
            *indices.sizes[:place],
            as_size(depth.numbers[0] if is_counted else None),
            *indices.sizes[place:],
        )

    return host(mark, values.dtype, result)


@operator("ReverseSequence")
def reverse_sequence(x: Value, sequence_lens: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Work:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"batch_axis={batch_axis} and time_axis={time_axis} must be 0 and 1, in any order")

    def reverse(x: Array, lengths: Array) -> Array:
        batch, steps = x.shape[batch_axis], x.shape[time_axis]
        if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"sequence_lens={lengths} must be {batch} lengths from 0 to {steps}")
        if x.size == 0:
            return x
        times, samples = np.arange(steps)[:, None], np.arange(batch)
        sources = np.where(times < lengths, lengths - 1 - times, times)
        return np.asarray(x[sources, samples] if batch_axis else x[samples[:, None], sources.T])

    return host(reverse, x.dtype, x.shape)


@operator("Unique", outputs=4)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> Work:
    is_text = x.narrow == STRING

    def find(x: Array) -> tuple[Any, ...]:
        place = None if axis is None else _axis(axis, x.ndim)
        # Strings are sorted by their text, not by their handles.
        keys = np.unique(texts.decode(x), return_inverse=True)[1].reshape(x.shape) if is_text else x
        _, firsts, back, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True, axis=place
        )
        order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
        return x.take(firsts[order], place), firsts[order], np.argsort(order)[back.ravel()], counts[order]

    count = Varying()

    def result() -> Sizes:
        return (count,) if axis is None else replaced(x.sizes, axis_index(axis, x.rank), count)

    return host(find, x.dtype, result, [(INT64, (count,)), (INT64, (Varying(),)), (INT64, (count,))])
