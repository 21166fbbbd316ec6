"""DLPack's numbers. csrc/bindings/dlpack.cpp has its structures."""

from __future__ import annotations

from typing import Any

CPU, CUDA_HOST, ROCM, ROCM_HOST = 1, 3, 10, 11
HOST_DEVICES = (CPU, CUDA_HOST, ROCM_HOST)
READ_ONLY, COPIED = 1, 2
# The code and the bits of each type.
TYPES = {
    "float32": (2, 32),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "int32": (0, 32),
    "int8": (0, 8),
    "uint8": (1, 8),
}


def device_type(value: Any) -> int | None:
    """None for what is not a DLPack tensor."""
    return value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
