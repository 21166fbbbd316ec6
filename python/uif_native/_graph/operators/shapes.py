"""Operators that compute shapes, or make tensors from them."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32, INT64, Array
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Size, Sizes, Varying, broadcast, is_never_negative, product


def integers(*numbers: int) -> Array:
    """A constant list of sizes or axes."""
    return np.array(numbers, INT64)


def as_size(number: Size | None) -> Size:
    return Varying() if number is None or not is_never_negative(number) else number


def as_sizes(shape: Value) -> Sizes:
    return tuple(map(as_size, shape.numbers))


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Work:
    length = Varying() if x.shape is None else len(x.shape[start:end])
    return Work("shape", INT64, (length,), {"start": start, "end": end}, elements=lambda: x.sizes[start:end])


@operator("Size")
def size_of(x: Value) -> Work:
    return Work("size", INT64, (), elements=lambda: [product(x.sizes)])


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Work:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return Work("expand", fill.dtype, lambda: as_sizes(shape), reads=[fill, 0])


@operator("Expand")
def expand(x: Value, shape: Value) -> Work:
    return Work("expand", x.dtype, lambda: broadcast(x.sizes, as_sizes(shape)))


@operator("Range")
def count(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Work:
    counts_from_zero = all(
        x.constant is not None and x.constant.tolist() == n for x, n in ((start, 0), (delta, 1))
    )
    (end,) = limit.elements if counts_from_zero and limit.elements and not limit.shape else (None,)
    return Work("range", start.dtype, (as_size(end),))
