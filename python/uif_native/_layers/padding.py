"""Constant padding of arrays and Quantized values."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from .._core import layers
from .._spec.encoding import along
from .._spec.types import Array, DType, Shape, is_8bit, is_float, is_integer, native_order
from .._spec.window import Pairs
from . import arrays, operands
from .arguments import integer, is_sequence, quote, real
from .quantization import Quantized


def _read_widths(value: Any, shape: Shape) -> Pairs:
    """The forms that `numpy.pad` takes."""
    items = list(value) if is_sequence(value) else [value]
    pairs = [list(item) for item in items] if items and all(map(is_sequence, items)) else [items]
    if len(pairs) == 1:
        pairs *= len(shape)
    if len(pairs) != len(shape) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(
            f"pad_width must be an int, a (before, after) pair, or one pair for each axis of shape {shape}, "
            f"not {quote(value)}"
        )
    widths = tuple(
        (integer(pair[0], "pad_width", value), integer(pair[-1], "pad_width", value)) for pair in pairs
    )
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad_width cannot be negative, as {quote(value)} is: slice the array to crop it")
    return widths


def _read_fill(value: Any, dtype: DType) -> Any:
    number = real(value, "value")
    if not is_integer(dtype):
        return number
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not number.is_integer() or not low <= int(value) <= high:
        raise ValueError(f"value must be a whole number from {low} to {high} for {dtype}, not {quote(value)}")
    return int(value)


def _padded(array: Array, widths: Pairs, fill: Any) -> Array:
    """`fill` is a number, or broadcasts to the result."""
    dtype = native_order(array.dtype)
    shape = tuple(size + sum(pair) for size, pair in zip(array.shape, widths, strict=True))
    arrays.check_size(shape, dtype)
    is_native = is_float(dtype) or is_8bit(dtype)
    result = arrays.empty(shape, dtype) if is_native else np.empty(shape, dtype)
    fills = np.broadcast_to(np.asarray(fill).astype(dtype), shape)
    inside: tuple[Any, ...] = ()
    for size, (before, _) in zip(array.shape, widths, strict=True):
        for border in (slice(before), slice(before + size, None)):
            result[(*inside, border)] = fills[(*inside, border)]
        inside += (slice(before, before + size),)
    if is_native:
        layers.copy(array, result[(*inside, ...)], None, None)
    else:
        result[inside] = array
    return result


@overload
def pad(x: Quantized, pad_width: ArrayLike, value: float | None = None) -> Quantized: ...  # type: ignore[overload-overlap]
@overload
def pad(x: ArrayLike, pad_width: ArrayLike, value: float | None = None) -> Array: ...
def pad(x: ArrayLike | Quantized, pad_width: ArrayLike, value: float | None = None) -> Array | Quantized:
    """A copy of `x` with a constant border on any axes; `pad_width` is as in `numpy.pad`.

    The border is zero, or a `Quantized`'s zero point, unless `value` is given. For a `Quantized`, `value` is
    the integer to store, and new indices along its `axis` get a scale of 1 and a zero point of 0.
    """
    array, (dtype, scale, zero_point, axis) = operands.read_operand(x, "x")
    if not (is_float(dtype) or is_integer(dtype)):
        raise TypeError(f"x must hold real numbers, not {dtype}")
    widths = _read_widths(pad_width, array.shape)
    fill = zero_point if value is None else _read_fill(value, dtype)
    if axis is not None:
        scale, zero_point = _padded(scale, (widths[axis],), 1), _padded(zero_point, (widths[axis],), 0)
        if value is None:
            fill = along(zero_point, axis, array.ndim)
    result = _padded(array, widths, fill)
    return result if scale is None else Quantized(result, scale, zero_point, axis)
