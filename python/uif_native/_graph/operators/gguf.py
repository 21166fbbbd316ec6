"""DequantizePacked, for those of GGUF's formats that need no large code book."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._spec.narrow import held_dtype, narrow_name, rounded
from ..._spec.types import FLOAT32, UINT8, Array, DType
from ..graph import Value, Work
from ..registry import operator
from .host import host

_UNEVEN = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
_TWICE_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)


def _codes(field: Array, bits: int, run: int) -> Array:
    """Each run of bytes gives its lowest bits first, then the next, and so on."""
    runs = field.reshape(len(field), -1, 1, run)
    codes: Array = runs >> np.arange(0, 8, bits, dtype=UINT8)[:, None] & (1 << bits) - 1
    return codes.reshape(len(field), -1).astype(np.int8)


def _half(field: Array) -> Array:
    return field.view("<f2").astype(FLOAT32)


def _times(scales: Array, codes: Array, shifts: Array | None = None) -> Array:
    """Each of a block's scales and shifts serves an equal share of its codes."""
    share = codes.shape[1] // scales.shape[1]
    product: Array = scales.repeat(share, axis=1) * codes
    return product if shifts is None else product - shifts.repeat(share, axis=1)


def _five_bits(high: Array, low: Array) -> Array:
    codes: Array = _codes(low, 4, 16) | _codes(high, 1, 1) << 4
    return codes


def _q2_k(scales: Array, low: Array, d: Array, m: Array) -> Array:
    return _times(_half(d) * (scales & 15), _codes(low, 2, 32), _half(m) * (scales >> 4))


def _q3_k(high: Array, low: Array, low_scales: Array, high_scales: Array, d: Array) -> Array:
    scales = (_codes(low_scales, 4, 8) | _codes(high_scales, 2, 4) << 4) - 32
    return _times(_half(d) * scales, (_codes(low, 2, 32) | _codes(high, 1, 32) << 2) - 4)


def _with_six_bit_scales(d: Array, m: Array, packed: Array, codes: Array) -> Array:
    scales, shifts, rest = np.hsplit(packed, 3)
    scales = np.hstack([scales & 63, rest & 15 | scales >> 6 << 4])
    shifts = np.hstack([shifts & 63, rest >> 4 | shifts >> 6 << 4])
    return _times(_half(d) * scales, codes, _half(m) * shifts)


def _q5_k(d: Array, m: Array, scales: Array, high: Array, low: Array) -> Array:
    return _with_six_bit_scales(d, m, scales, _codes(low, 4, 32) | _codes(high, 1, 32) << 4)


def _q6_k(low: Array, high: Array, scales: Array, d: Array) -> Array:
    return _times(_half(d) * scales.view(np.int8), (_codes(low, 4, 64) | _codes(high, 2, 32) << 4) - 32)


# The numbers in a block, the bytes in each of its fields, and what decodes those.
_FORMATS: dict[str, tuple[int, list[int], Callable[..., Array]]] = {
    "gguf:q4_0": (32, [2, 16], lambda d, q: _half(d) * (_codes(q, 4, 16) - 8)),
    "gguf:q4_1": (32, [2, 2, 16], lambda d, m, q: _half(d) * _codes(q, 4, 16) + _half(m)),
    "gguf:q5_0": (32, [2, 4, 16], lambda d, *q: _half(d) * (_five_bits(*q) - 16)),
    "gguf:q5_1": (32, [2, 2, 4, 16], lambda d, m, *q: _half(d) * _five_bits(*q) + _half(m)),
    "gguf:q8_0": (32, [2, 32], lambda d, q: _half(d) * q.view(np.int8)),
    "gguf:q8_1": (32, [2, 2, 32], lambda d, _, q: _half(d) * q.view(np.int8)),
    "gguf:iq4_nl": (32, [2, 16], lambda d, q: _half(d) * _UNEVEN[_codes(q, 4, 16)]),
    "gguf:mxfp4": (32, [1, 16], lambda e, q: np.ldexp(_TWICE_FLOAT4[_codes(q, 4, 16)], e.astype("i4") - 128)),
    "gguf:q2_k": (256, [16, 64, 2, 2], _q2_k),
    "gguf:q3_k": (256, [32, 64, 8, 4, 2], _q3_k),
    "gguf:q4_k": (256, [2, 2, 12, 128], lambda d, m, s, q: _with_six_bit_scales(d, m, s, _codes(q, 4, 32))),
    "gguf:q5_k": (256, [2, 2, 12, 32, 128], _q5_k),
    "gguf:q6_k": (256, [128, 64, 16, 2], _q6_k),
    "gguf:q8_k": (256, [4, 256, 32], lambda d, q, _: d.view("<f4") * q.view(np.int8)),
}


@operator("DequantizePacked", choices={"format": _FORMATS}, knows_narrow=True)
def dequantize_packed(x: Value, *, format: str, shape: Sequence[int], output_dtype: DType = FLOAT32) -> Work:
    (count, widths, decode_blocks), narrow = _FORMATS[format], narrow_name(output_dtype)
    if not shape or min(shape) < 0 or shape[-1] % count:
        raise ValueError(f"shape={list(shape)} must be sizes, the last a multiple of {count}")
    length = math.prod(shape) // count * sum(widths)

    def decode(payload: Array) -> Array:
        if (payload.dtype, payload.shape) != (UINT8, (length,)):
            raise ValueError(f"it needs {length} bytes, not {payload.dtype} of shape {payload.shape}")
        if length == 0:
            return np.empty(shape)
        fields = np.hsplit(payload.reshape(-1, sum(widths)), np.cumsum(widths[:-1]))
        numbers = decode_blocks(*map(np.ascontiguousarray, fields)).reshape(shape)
        return rounded(numbers, narrow) if narrow else numbers

    return host(decode, held_dtype(output_dtype), tuple(shape))._replace(narrow=narrow)
