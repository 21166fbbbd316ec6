"""8-bit values that stand for real numbers."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core import layers
from .._spec.encoding import Encoding, along, dequantize
from .._spec.types import FLOAT32, INT32, Array, DType, Shape, is_8bit, is_float, is_integer
from . import arrays
from .arguments import PICKLE_FORMAT, axis_index, is_sequence, pickled_fields, quote, real

_SMALLEST_SCALE, _LARGEST_SCALE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def limits(dtype: DType) -> tuple[int, int]:
    """The lowest and highest values of an 8-bit type."""
    return (-128, 127) if dtype.kind == "i" else (0, 255)


def _read_8bit_dtype(value: DTypeLike, name: str) -> DType:
    dtype = arrays.as_dtype(value, name)
    if not is_8bit(dtype):
        raise TypeError(f'{name} must be "int8" or "uint8", not {dtype}')
    return dtype


def _read_parameter(value: Any, name: str, shape: Shape, axis: int | None) -> Array:
    """A scale or a zero point: one value, or one for each index along `axis`."""
    array = arrays.as_array(real(value, name) if type(value) is int else value, name)
    if array.dtype.kind not in "iu" and not is_float(array.dtype):
        raise TypeError(f"{name} must be a real number or a vector of them, not {quote(value)}")
    if axis is None:
        if array.size != 1:
            raise ValueError(
                f"{name} has shape {array.shape}: give one value, or axis= to say what it follows"
            )
        return array.astype(np.float64).reshape(())
    if array.shape not in ((), (shape[axis],)):
        raise ValueError(
            f"{name} has shape {array.shape}, but axis {axis} of shape {shape} needs one value "
            f"or {shape[axis]}"
        )
    return np.broadcast_to(array.astype(np.float64), shape[axis])


def _read_scale(value: Any, shape: Shape, axis: int | None) -> Array:
    given = _read_parameter(value, "scale", shape, axis)
    with np.errstate(over="ignore", under="ignore"):
        scale = given.astype(FLOAT32)
    valid = (scale > 0) & (scale < np.inf)
    if not valid.all():
        raise ValueError(f"scale must be positive and finite in float32, not {given[~valid][0]}")
    return scale


def _read_zero_point(value: Any, dtype: DType, shape: Shape, axis: int | None) -> Array:
    given = _read_parameter(value, "zero_point", shape, axis)
    low, high = limits(dtype)
    valid = (given >= low) & (given <= high) & (given == np.rint(given))
    if not valid.all():
        raise ValueError(
            f"zero_point must be a whole number from {low} to {high} for {dtype}, not {given[~valid][0]:.10g}"
        )
    return given.astype(INT32)


def _encoding(dtype: DType, scale: Array, zero_point: Array, axis: int | None) -> Encoding:
    if axis is None:
        return Encoding(dtype, float(scale), int(zero_point))
    scale.flags.writeable = zero_point.flags.writeable = False
    return Encoding(dtype, scale, zero_point, axis)


def _read_encoding(dtype: DType, scale: Any, zero_point: Any, shape: Shape, axis: int | None) -> Encoding:
    # The usual values skip NumPy's checks, which take longer than a small layer.
    if axis is None and type(scale) in (float, np.float32) and type(zero_point) in (int, np.int32):
        low, high = limits(dtype)
        if _SMALLEST_SCALE <= scale <= _LARGEST_SCALE and low <= zero_point <= high:
            return Encoding(dtype, float(np.float32(scale)), int(zero_point))
    return _encoding(
        dtype, _read_scale(scale, shape, axis), _read_zero_point(zero_point, dtype, shape, axis), axis
    )


def read_requantize(value: Any) -> Encoding | None:
    if value is None:
        return None
    if not is_sequence(value) or len(value) != 3:
        raise TypeError(
            f'requantize must be (scale, zero_point, dtype), like (0.1, 0, "int8"), not {quote(value)}'
        )
    return _read_encoding(_read_8bit_dtype(value[2], "requantize's dtype"), value[0], value[1], (), None)


class Quantized:
    """int8 or uint8 `values` that stand for ``(values - zero_point) * scale``.

    With `axis`, `scale` and `zero_point` have one entry for each index along it. `values` is not copied.
    """

    __slots__ = ("__weakref__", "_encoding", "_values")
    _encoding: Encoding
    _values: Array

    def __init__(
        self, values: ArrayLike, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        array = arrays.as_any_array(values, "values")
        if not is_8bit(array.dtype):
            raise TypeError(
                f"values must be int8 or uint8, not {array.dtype}: use uif.quantize() for real numbers, or "
                ".astype() for integers that fit"
            )
        if axis is not None:
            axis = axis_index(axis, array.shape)
        self._values = array
        self._encoding = _read_encoding(array.dtype, scale, zero_point, array.shape, axis)

    @property
    def values(self) -> Array:
        """The stored integers."""
        return self._values

    @property
    def scale(self) -> Any:
        """A float32 scalar, or a read-only vector along `axis`."""
        return np.float32(self._encoding.scale) if self.axis is None else self._encoding.scale

    @property
    def zero_point(self) -> Any:
        """An int32 scalar, or a read-only vector along `axis`."""
        return np.int32(self._encoding.zero_point) if self.axis is None else self._encoding.zero_point

    @property
    def axis(self) -> int | None:
        """The axis that the parameters follow, counted from 0, or None."""
        return self._encoding.axis

    @property
    def shape(self) -> Shape:
        """The shape of `values`."""
        return tuple(self._values.shape)

    def dequantize(self) -> Array:
        """The numbers that the values stand for, in float32."""
        arrays.check_size(self.shape, FLOAT32)
        return dequantize(arrays.on_host(self._values), self._encoding)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("an array is needed here, not a Quantized: use its .dequantize() or its .values")

    def __repr__(self) -> str:
        _, scale, zero_point, axis = self._encoding
        parameters = f"scale={scale:.7g}, zero_point={zero_point}" if axis is None else f"axis={axis}"
        return f"<Quantized {self._values.dtype} {self.shape}, {parameters}>"

    def __getstate__(self) -> dict[str, Any]:
        _, scale, zero_point, axis = self._encoding
        fields = {
            "values": arrays.on_host(self._values),
            "scale": scale,
            "zero_point": zero_point,
            "axis": axis,
        }
        return {"format": PICKLE_FORMAT, **fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Quantized.__init__(self, **pickled_fields(state, self))


def encoded(values: Any, encoding: Encoding) -> Any:
    """`values` itself, or a Quantized of it. The encoding has been checked."""
    if encoding.scale is None:
        return values
    result = Quantized.__new__(Quantized)
    result._values, result._encoding = values, encoding
    return result


def _value_range(x: Array, axis: int | None) -> tuple[Array, Array]:
    """The lowest and highest values, with zero between them."""
    others = None if axis is None else tuple(other for other in range(x.ndim) if other != axis)
    low, high = (np.asarray(find(x, others, initial=0), np.float64) for find in (np.min, np.max))
    if np.isnan(low).any():
        where = tuple(map(int, np.unravel_index(np.isnan(x).argmax(), x.shape)))
        raise ValueError(
            f"x holds NaN at {where}, which no integer stands for: replace it, as np.nan_to_num does"
        )
    return low, high


def _covering_scale(low: Array, high: Array, dtype: DType, zero_point: Array | None) -> Array:
    """The finest scale that covers the range."""
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError(
            f"x ranges from {low.min()} to {high.max()} in float32, which no scale covers: give scale="
        )
    lowest, highest = limits(dtype)
    if zero_point is not None:
        # A side with no room saturates, whatever the scale.
        below, above = (
            np.where(room > 0, room, math.inf) for room in (zero_point - lowest, highest - zero_point)
        )
        scale = np.maximum(-low / below, high / above)
    elif lowest < 0:
        scale = np.maximum(-low, high) / highest
    else:
        scale = (high - low) / highest
    return np.array(np.where(scale > 0, np.maximum(scale, _SMALLEST_SCALE), 1), FLOAT32)


def quantize(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    *,
    dtype: DTypeLike = "int8",
    axis: int | None = None,
) -> Quantized:
    """``round(x / scale) + zero_point`` in float32, rounding half to even and saturating, as ONNX defines it.

    Missing parameters come from the range of `x`, with zero included: for int8 the zero point is 0, and for
    uint8 it is where zero falls in that range. With `axis`, each index along it has its own parameters.
    """
    target = _read_8bit_dtype(dtype, "dtype")
    array = arrays.as_array(x, "x")
    if not (is_float(array.dtype) or is_integer(array.dtype)):
        raise TypeError(f"x must hold real numbers, not {array.dtype}")
    shape = array.shape
    if axis is not None:
        axis = axis_index(axis, shape)
    scales = None if scale is None else _read_scale(scale, shape, axis)
    zero_points = None if zero_point is None else _read_zero_point(zero_point, target, shape, axis)

    values = arrays.empty(shape, target)
    array = arrays.as_float32(array)
    low, high = _value_range(array, axis)
    if scales is None:
        scales = _covering_scale(low, high, target, zero_points)
    if zero_points is None:
        zero_points = np.array(np.minimum(np.rint(-low / scales), 0 if target.kind == "i" else 255), INT32)
    encoding = _encoding(target, scales, zero_points, axis)

    if axis is None:
        layers.copy(array, values, None, encoding.parameters)
    else:
        with np.errstate(over="ignore", under="ignore"):
            steps = np.rint(array / along(scales, axis, array.ndim))
        steps += along(zero_points.astype(FLOAT32), axis, array.ndim)
        layers.copy(steps, values, None, None)
    result: Quantized = encoded(values, encoding)
    return result
