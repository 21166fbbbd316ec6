"""DLPack's numbers. csrc/bindings/dlpack.cpp has its structures."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

CPU, CUDA_HOST, OPENCL, ROCM, ROCM_HOST = 1, 3, 4, 10, 11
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


class Layout(NamedTuple):
    """What DLPack says of a tensor, besides where it is."""

    type_code: int
    bits: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # strides, in elements; empty for a dense tensor from another library
    flags: int | None  # None asks for the capsule of DLPack before 1.0


def exportable(tensor: Any) -> Any:
    """PyTorch exports nothing that needs gradients, and DLPack has no word for its lazy negation."""
    torch = sys.modules.get("torch")
    return tensor.detach().resolve_neg() if torch is not None and isinstance(tensor, torch.Tensor) else tensor


def device_type(value: Any) -> int | None:
    """None for what is not a DLPack tensor."""
    return value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
