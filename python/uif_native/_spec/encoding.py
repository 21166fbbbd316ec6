"""How stored elements stand for numbers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core import layers
from .types import FLOAT32, FLOAT64, INT32, Array, DType, is_8bit, is_float


class Encoding(NamedTuple):
    """Plain numbers, or integers for ``(q - zero_point) * scale``. Without an axis it is hashable."""

    dtype: DType
    scale: Any = None  # None for plain numbers, else a float, or a float32 vector along `axis`
    zero_point: Any = 0  # an int, or an int32 vector
    axis: int | None = None

    @property
    def quantized(self) -> bool:
        return self.scale is not None

    @property
    def parameters(self) -> tuple[float, int] | None:
        return None if self.scale is None else (self.scale, self.zero_point)

    def by_channel(self, channels: int) -> tuple[Array | None, Array | None]:
        """Scales and zero points for `channels` channels, repeated for each group if there are fewer."""
        if self.scale is None:
            return None, None
        if self.axis is None:
            return np.full(channels, self.scale, FLOAT32), np.full(channels, self.zero_point, INT32)
        if len(self.scale) == channels:
            return self.scale, self.zero_point
        return np.resize(self.scale, channels), np.resize(self.zero_point, channels)


def promote(*encodings: Encoding) -> DType | None:
    """The floating-point type that holds them all, as in NumPy; None if they are all plain integers."""
    types = {FLOAT32 if e.quantized else e.dtype for e in encodings if e.quantized or is_float(e.dtype)}
    if len(types) <= 1:
        return types.pop() if types else None
    return FLOAT64 if FLOAT64 in types else FLOAT32


def has_integer_sums(x: Encoding, weight: Encoding) -> bool:
    return is_8bit(x.dtype) and is_8bit(weight.dtype)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A view that broadcasts along `axis`."""
    return vector.reshape((-1,) + (1,) * (ndim - 1 - axis))


def dequantize(values: Array, encoding: Encoding) -> Array:
    """The numbers that 8-bit values stand for, in float32."""
    result = layers.empty(values.shape, FLOAT32)
    if encoding.axis is None:
        return layers.copy(values, result, encoding.parameters, None)
    np.subtract(values, along(encoding.zero_point.astype(FLOAT32), encoding.axis, values.ndim), out=result)
    with np.errstate(over="ignore", under="ignore"):
        result *= along(encoding.scale, encoding.axis, values.ndim)
    return result
