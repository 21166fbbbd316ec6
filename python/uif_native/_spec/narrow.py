"""The element types that no step computes in. Their values are held, exactly, in a wider type."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._extras import require
from .types import FLOAT16, FLOAT32, FLOAT64, UINT8, Array, DType

STRING, OBJECT = "string", "object"  # These two are held as handles: see _graph/texts.py.
HANDLE, _INT8 = np.dtype(np.uint64), np.dtype(np.int8)


class Narrow(NamedTuple):
    numpy_name: str
    held: DType
    bits: int


# By ONNX's names.
NARROW = {
    "float16": Narrow("float16", FLOAT32, 16),
    "bfloat16": Narrow("bfloat16", FLOAT32, 16),
    **{f"float8{x}": Narrow(f"float8_{x}", FLOAT32, 8) for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "float8e8m0": Narrow("float8_e8m0fnu", FLOAT32, 8),
    "float6e2m3": Narrow("float6_e2m3fn", FLOAT32, 6),
    "float6e3m2": Narrow("float6_e3m2fn", FLOAT32, 6),
    "float4e2m1": Narrow("float4_e2m1fn", FLOAT32, 4),
    **{f"int{bits}": Narrow(f"int{bits}", _INT8, bits) for bits in (4, 2)},
    **{f"uint{bits}": Narrow(f"uint{bits}", UINT8, bits) for bits in (4, 2)},
    STRING: Narrow("object_", HANDLE, 64),
}
_NAMES = {narrow.numpy_name: name for name, narrow in NARROW.items()} | {"str_": STRING, "bytes_": STRING}


def narrow_name(dtype: DType) -> str | None:
    return _NAMES.get(dtype.type.__name__)


def narrow_dtype(name: str) -> DType:
    """The type that arrays outside a model have."""
    numpy_name = NARROW[name].numpy_name
    library = np if name in ("float16", STRING) else require("ml_dtypes", extra="onnx")
    if not hasattr(library, numpy_name):
        raise ImportError(f"the type {name} needs a newer ml_dtypes: run pip install --upgrade ml_dtypes")
    dtype: DType = np.dtype(getattr(library, numpy_name))
    return dtype


def held_dtype(dtype: DType) -> DType:
    name = narrow_name(dtype)
    return NARROW[name].held if name else dtype


def rounded(x: Array, name: str, *, saturate: bool = True, round_mode: str = "up") -> Array:
    """ONNX's cast to a narrow type of number, with the result in the type that holds it."""
    dtype = narrow_dtype(name)
    with np.errstate(all="ignore"):
        if name == "float8e8m0":
            return _to_power_of_two(x, saturate, round_mode)
        if saturate and name.startswith("float8"):
            largest = float(require("ml_dtypes", extra="onnx").finfo(dtype).max)
            x = np.clip(
                x if x.dtype.kind == "f" and x.dtype != FLOAT16 else x.astype(FLOAT64), -largest, largest
            )
        return np.asarray(x).astype(dtype).astype(NARROW[name].held)


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    size = np.abs(x.astype(FLOAT64))
    fraction, exponent = np.frexp(size)  # The fraction is from 0.5 to 1.
    rises = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    power = np.where(np.isfinite(size) & (size > 0), np.ldexp(0.5, exponent + rises), size)
    inside = np.clip(power, 2.0**-127, 2.0**127)
    return np.where(saturate | (inside == power), inside, np.nan).astype(FLOAT32)
