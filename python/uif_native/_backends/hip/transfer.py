"""Bringing data to a GPU: copies from the host, and other libraries' tensors through DLPack."""

from typing import Any, TypeAlias

import numpy as np

from ..._extras import require
from ..._spec.encoding import Encoding, dequantize
from ..._spec.types import FLOAT32, Array, DType, native_order
from .. import dlpack
from . import launch
from .array import DeviceArray, check_type, dense_steps
from .discovery import machine
from .gpu import Gpu

AnyArray: TypeAlias = "Array | DeviceArray"


def adopt(x: Any) -> DeviceArray | None:
    """`x` as a DeviceArray, without a copy, if it is on an AMD GPU."""
    if isinstance(x, DeviceArray):
        return x
    if dlpack.device_type(x) != dlpack.ROCM:
        return None
    gpu = machine.open(x.__dlpack_device__()[1])
    try:
        capsule = x.__dlpack__(stream=0, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = x.__dlpack__(stream=0)
    memory, (code, bits, shape, steps, flags) = gpu.borrow(capsule)
    name = next((name for name, kind in dlpack.TYPES.items() if kind == (code, bits)), None)
    if name is None:
        raise TypeError(
            f"a tensor of {bits}-bit elements (DLPack type code {code}) is not supported on a GPU; "
            f"convert it to one of {', '.join(dlpack.TYPES)}"
        )
    dtype = np.dtype(require("ml_dtypes", extra="bfloat16").bfloat16 if name == "bfloat16" else name)
    if 0 in shape:
        return DeviceArray._empty(gpu, shape, dtype)
    if not memory.is_aligned(dtype.itemsize):
        raise BufferError(
            f"the tensor is not aligned to the {dtype.itemsize} bytes of {dtype}; copy it first"
        )
    read_only = bool((flags or 0) & dlpack.READ_ONLY)
    return DeviceArray._over(gpu, memory, dtype, shape, steps or dense_steps(shape), read_only)


def upload(gpu: Gpu, x: Array, dtype: DType) -> DeviceArray:
    """A contiguous copy."""
    array = DeviceArray._empty(gpu, x.shape, native_order(dtype))
    if x.size:
        host = np.ascontiguousarray(x, array.dtype)
        gpu.write(array._memory, host.ctypes, host.nbytes)
    return array


def place(gpu: Gpu, x: AnyArray, dtype: DType) -> DeviceArray:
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


def real_values(x: AnyArray, encoding: Encoding) -> AnyArray:
    """Dequantizes where the values lie, except that only the host can follow an axis."""
    if not encoding.quantized:
        return x
    if not isinstance(x, DeviceArray):
        return dequantize(x, encoding)
    if encoding.axis is not None:
        return dequantize(x.numpy(), encoding)
    result = DeviceArray._empty(x._gpu, x.shape, FLOAT32)
    launch.copy(x, result, encoding.scale, encoding.zero_point)
    return result
