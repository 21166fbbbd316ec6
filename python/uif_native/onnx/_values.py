"""`OrtValue` and `OrtDevice`. Every value is in the CPU's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._backends.cpu.program import check_size
from .._backends.dlpack import CPU
from .._formats.onnx.types import code_of, dtype_of, is_supported, type_name
from .._spec.narrow import NARROW, STRING
from .._spec.types import Array, DType

_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "webgpu": 1, "npu": 3, "cann": 3, "dml": 4}


@dataclass(frozen=True)
class OrtDevice:
    """Names a device. Only the CPU can hold a value."""

    _type: int
    _id: int
    _vendor: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if ort_device_name not in _DEVICE_TYPES:
            raise ValueError(f"there is no device type {ort_device_name!r}: use 'cpu'")
        return OrtDevice(_DEVICE_TYPES[ort_device_name], device_id, max(vendor_id, 0))

    def device_type(self) -> int:
        return self._type

    def device_id(self) -> int:
        return self._id

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return 0


def require_cpu(device_type: str) -> None:
    if OrtDevice.make(device_type.lower(), 0).device_type() != _DEVICE_TYPES["cpu"]:
        raise RuntimeError(f"uif-native cannot use memory on {device_type!r}: use 'cpu'")


def _dtype(element_type: Any) -> DType:
    """Of a NumPy type, or of ONNX's code for one."""
    try:
        code = element_type if isinstance(element_type, int) else code_of(np.dtype(element_type))
    except KeyError:
        raise RuntimeError(f"an OrtValue cannot be made of {np.dtype(element_type)}") from None
    if not is_supported(code) or type_name(code) == STRING:
        raise RuntimeError(f"an OrtValue cannot be made of the type {type_name(code)}")
    if type_name(code) in NARROW and NARROW[type_name(code)].bits < 8:  # ONNX packs them; NumPy does not.
        raise RuntimeError(f"an OrtValue cannot be made of {type_name(code)}: feed an array to run instead")
    return dtype_of(code)


def array_at(address: int, element_type: Any, shape: Sequence[int], owner: object = None) -> Array:
    """The caller's own memory, which it vouches for."""
    dtype, sizes = _dtype(element_type), tuple(map(operator.index, shape))
    check_size(sizes, dtype)
    if not (length := math.prod(sizes) * dtype.itemsize):
        return np.empty(sizes, dtype)
    if operator.index(address) <= 0:
        raise RuntimeError(f"buffer_ptr={address!r} is not the address of a buffer")
    interface = {"version": 3, "data": (operator.index(address), False), "shape": (length,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype).reshape(sizes)


def content_of(value: Any) -> Any:
    """What an `OrtValue` holds, ours or ONNX Runtime's. Anything else stands for itself."""
    if isinstance(value, OrtValue):
        return value._content
    return value.numpy() if hasattr(value, "is_tensor_sequence") else value


@dataclass
class _Exported:
    """NumPy takes a capsule only from an object that exports it."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0


class OrtValue:
    """An array, a sequence of arrays, or an optional that is empty. Make one with a class method."""

    __module__ = "uif_native.onnx"

    def __init__(self, content: Any) -> None:
        self._content = content_of(content)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares the array's memory, if that is C-contiguous."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise RuntimeError(f"an OrtValue is made of a NumPy array, not of {type(numpy_obj).__name__}")
        return cls(np.require(numpy_obj, _dtype(numpy_obj.dtype.newbyteorder("=")), ["C", "A"]))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Takes the array's bits for another type of the same width."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"an array of {data.dtype} cannot hold {dtype}, whose width differs")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        require_cpu(device_type if memory_info is None else memory_info.name)
        check_size(shape, _dtype(element_type))
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of a C-contiguous tensor, or of its capsule."""
        capsule = data.__dlpack__() if hasattr(data, "__dlpack__") else data
        array = np.from_dlpack(_Exported(capsule))
        if not array.flags.c_contiguous:
            raise RuntimeError(f"a tensor with the strides {array.strides} must be made contiguous first")
        # NumPy makes it read-only, though only writable tensors are exported in this form.
        return cls(array_at(array.ctypes.data, array.dtype, array.shape, owner=array))

    def numpy(self) -> Array:
        """The array itself, and not a copy."""
        if not self.is_tensor():
            raise RuntimeError(f"this OrtValue holds {type(self._content).__name__}, not a tensor")
        array: Array = self._content
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copies as many elements, of the same type, into this value's memory."""
        source, target = content_of(data), self.numpy()
        if not isinstance(source, np.ndarray):
            raise TypeError(f"data must be a NumPy array or an OrtValue, not {type(source).__name__}")
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise RuntimeError(f"{summary(source)} does not fit an OrtValue of {summary(target)}")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """ONNX's code for it."""
        array = self._content[0] if self.is_tensor_sequence() and self._content else self.numpy()
        return code_of(array.dtype)

    def data_type(self) -> str:
        tensor = f"tensor({type_name(self.element_type())})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(x, np.ndarray) for x in self._content)

    def is_sparse_tensor(self) -> bool:
        return False


def summary(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
