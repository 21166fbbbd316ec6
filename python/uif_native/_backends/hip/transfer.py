"""Bringing data to a GPU: copies from the host, and other libraries' tensors through DLPack."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import hip as capsules
from ..._extras import require
from . import launch
from .array import DLPACK_READ_ONLY, DLPACK_ROCM, DLPACK_TYPES, DeviceArray, check_type, dense_steps
from .discovery import machine
from .gpu import Gpu

Array = NDArray[Any] | DeviceArray


def adopt(x: Any) -> DeviceArray | None:
    """`x` as a DeviceArray, without a copy, if it is on an AMD GPU."""
    if isinstance(x, DeviceArray):
        return x
    if not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] != DLPACK_ROCM:
        return None
    gpu = machine.open(x.__dlpack_device__()[1])
    try:
        capsule = x.__dlpack__(stream=0, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = x.__dlpack__(stream=0)
    owner, address, index, code, bits, shape, steps, flags = capsules.from_capsule(capsule)
    if index != gpu.index:
        raise BufferError(f"the tensor claimed to be on {gpu.name}, but its capsule says hip:{index}")
    name = next((name for name, kind in DLPACK_TYPES.items() if kind == (code, bits)), None)
    if name is None:
        raise TypeError(
            f"a tensor of {bits}-bit elements (DLPack type code {code}) is not supported on a GPU; "
            f"convert it to one of {', '.join(DLPACK_TYPES)}"
        )
    dtype = np.dtype(require("ml_dtypes", extra="bfloat16").bfloat16 if name == "bfloat16" else name)
    if 0 in shape:
        return DeviceArray._empty(gpu, shape, dtype)
    if address % dtype.itemsize:
        raise BufferError(f"the tensor's address, {address:#x}, is not aligned for {dtype}; copy it first")
    memory, read_only = gpu.borrow(address, owner), bool(flags & DLPACK_READ_ONLY)
    return DeviceArray._over(gpu, memory, dtype, shape, steps or dense_steps(shape), read_only)


def upload(gpu: Gpu, x: NDArray[Any], dtype: np.dtype[Any]) -> DeviceArray:
    """A contiguous copy."""
    array = DeviceArray._empty(gpu, x.shape, dtype.newbyteorder("=") if not dtype.isnative else dtype)
    if x.size:
        host = np.ascontiguousarray(x, array.dtype)
        gpu.write(array._address, host.ctypes.data, host.nbytes)
    return array


def place(gpu: Gpu, x: Array, dtype: np.dtype[Any]) -> DeviceArray:
    """An operand on this GPU and of this type, in whatever layout is cheapest to give it."""
    check_type(dtype)
    if isinstance(x, DeviceArray):
        if x._gpu is not gpu:
            raise ValueError(
                f"an operand is on {x.device} and the call is on {gpu.name}; "
                f"pass device={x.device!r}, or move it with to_device(x, {gpu.name!r})"
            )
        return x if x.dtype == dtype else x._copy(dtype)
    # Send a broadcast array once, and a transposed one as it lies.
    distinct = x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    sent = upload(gpu, distinct.transpose(order), dtype)
    return sent.transpose([order.index(axis) for axis in range(x.ndim)])._broadcast(x.shape)


def dequantize(x: DeviceArray, scale: float, zero_point: int) -> DeviceArray:
    result = DeviceArray._empty(x._gpu, x.shape, np.dtype("float32"))
    launch.copy(x, result, scale, zero_point)
    return result
