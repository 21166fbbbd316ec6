"""Bringing data to a GPU."""

from typing import TypeAlias

import numpy as np

from ..._spec.encoding import Encoding, dequantize
from ..._spec.types import FLOAT32, Array, DType, native_order
from . import elementwise
from .array import DeviceArray, as_bytes, check_type, dense_steps
from .device import Gpu

AnyArray: TypeAlias = "Array | DeviceArray"


def upload(gpu: Gpu, x: Array, dtype: DType) -> DeviceArray:
    """A contiguous copy, which is made at once even during a recording."""
    dtype = native_order(dtype)
    array = DeviceArray._over(
        gpu, gpu.allocate_now(x.size * dtype.itemsize), dtype, x.shape, dense_steps(x.shape)
    )
    if x.size:
        gpu.write(array._memory, as_bytes(np.ascontiguousarray(x, dtype)))
    return array


def distinct(x: Array) -> Array:
    """The part that broadcasting does not merely repeat."""
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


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
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    sent = upload(gpu, distinct(x).transpose(order), dtype)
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
    elementwise.apply("copy", [x], result, encodings=(None, encoding))
    return result
