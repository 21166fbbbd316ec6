"""Other libraries' ROCm tensors, through DLPack."""

import sys
from typing import Any

import numpy as np

from ..._extras import require
from .. import dlpack
from ..gpu.array import DeviceArray, dense_steps
from .discovery import machine


def _capsule(x: Any) -> object:
    try:
        return x.__dlpack__(stream=0, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return x.__dlpack__(stream=0)


def _export(x: Any, index: int) -> object:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        return _capsule(x)
    # PyTorch exports only from its current device.
    with torch.cuda.device(index):
        return _capsule(dlpack.exportable(x))


def adopt(x: Any) -> DeviceArray:
    """A tensor that is on an AMD GPU as a DeviceArray, without a copy."""
    gpu = machine.open(x.__dlpack_device__()[1])
    memory, (code, bits, shape, steps, flags) = gpu.borrow(_export(x, gpu.index))
    name = next((name for name, kind in dlpack.TYPES.items() if kind == (code, bits)), None)
    if name is None:
        raise TypeError(
            f"a tensor of {bits}-bit elements (DLPack type code {code}) is not supported on a GPU; "
            f"convert it to one of {', '.join(dlpack.TYPES)}"
        )
    dtype = np.dtype(require("ml_dtypes", extra="bfloat16").bfloat16 if name == "bfloat16" else name)
    if 0 in shape:
        return DeviceArray._empty(gpu, shape, dtype)
    if memory.handle % dtype.itemsize:
        raise BufferError(
            f"the tensor is not aligned to the {dtype.itemsize} bytes of {dtype}; copy it first"
        )
    read_only = bool((flags or 0) & dlpack.READ_ONLY)
    return DeviceArray._over(gpu, memory, dtype, shape, steps or dense_steps(shape), read_only)
