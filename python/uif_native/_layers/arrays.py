"""The ways in which users' data becomes arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _backends, _extras
from .._backends import dlpack
from .._backends.protocol import DeviceBuffer
from .._core import dlpack as capsules
from .._core import layers
from .._spec.types import FLOAT32, Array, DType, Shape, is_float, native_order
from .arguments import quote

_MAX_BYTES = 2**47  # No machine can address more.


def bfloat16() -> DType:
    dtype: DType = np.dtype(_extras.require("ml_dtypes", extra="bfloat16").bfloat16)
    return dtype


def as_dtype(value: Any, name: str) -> DType:
    if isinstance(value, str) and value == "bfloat16":
        return bfloat16()
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a NumPy dtype or its name, not {quote(value)}") from None
    return native_order(dtype)


class _Exporter:
    """Passes a tensor on to NumPy, which takes bfloat16 only in the guise of uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.was_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        self.was_bfloat16 = capsules.relabel_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()


def _from_dlpack(tensor: Any, name: str) -> Array:
    if dlpack.device_type(tensor) not in dlpack.HOST_DEVICES:
        if isinstance(tensor, DeviceBuffer):
            raise TypeError(
                f"{name} is on {tensor.device}, and this call is on the CPU: copy it back with .numpy(), or "
                f"pass device={tensor.device!r} to a product, a convolution or a layer"
            )
        raise TypeError(
            f"{name} is on a GPU ({quote(getattr(tensor, 'device', None))}): copy it to the CPU with .cpu() "
            'or .numpy(), or pass device="hip" if that GPU is AMD\'s'
        )
    tensor = dlpack.exportable(tensor)
    exporter: Any = _Exporter(tensor)
    try:
        array: Array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        if not hasattr(tensor, "__array__"):
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
        return np.asarray(tensor)
    return array.view(bfloat16()) if exporter.was_bfloat16 else array


def as_array(value: Any, name: str) -> Array:
    """A NumPy array, on the same memory where that is possible."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        return _from_dlpack(value, name)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind in "OSU" and array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers, not {quote(value)}")
    return array


def as_any_array(value: Any, name: str) -> Any:
    """The same, except that an array on a GPU stays there."""
    adopted = None if type(value) is np.ndarray else _backends.adopt(value)
    return as_array(value, name) if adopted is None else adopted


def on_host(array: Array | DeviceBuffer) -> Array:
    return array if isinstance(array, np.ndarray) else array.numpy()


def check_size(shape: Shape, dtype: DType) -> None:
    if math.prod(filter(None, shape)) * dtype.itemsize >= _MAX_BYTES:
        raise ValueError(f"a {dtype} result of shape {shape} is too large for any memory")


def empty(shape: Shape, dtype: DType) -> Array:
    """A C-contiguous array, on a cache line unless it is small."""
    check_size(shape, dtype)
    return layers.empty(tuple(shape), np.dtype(dtype))


def as_float32(array: Array) -> Array:
    if array.dtype == FLOAT32:
        return array
    if is_float(array.dtype):
        return layers.copy(array, empty(array.shape, FLOAT32), None, None)
    return array.astype(FLOAT32)
