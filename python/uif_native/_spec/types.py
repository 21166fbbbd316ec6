"""Arrays, shapes and element types."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = tuple[int, ...]

BOOL, UINT8, INT32, INT64 = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
_FLOATS = frozenset((np.float32, np.float64, np.float16))


def is_float(dtype: DType) -> bool:
    return dtype.type in _FLOATS or dtype.type.__name__ == "bfloat16"


def is_8bit(dtype: DType) -> bool:
    return dtype.type is np.int8 or dtype.type is np.uint8


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iub"


def native_order(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")
