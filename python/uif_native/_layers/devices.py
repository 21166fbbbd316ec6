"""Moving arrays between the host and the devices."""

from __future__ import annotations

from typing import Any

from .. import _backends
from .._backends.protocol import DeviceBuffer
from .arrays import as_any_array, on_host
from .quantization import Quantized, encoded


def to_device(x: Any, device: str = "hip") -> Any:
    """Puts an array on a GPU, where operations leave their results until `.numpy()`.

    An array that is already there, ours or a ROCm tensor of another library, is shared and not copied. A
    `Quantized` gives a `Quantized` with its values on the GPU. With `device="cpu"`, or `"auto"` and no usable
    GPU, the result is on the host.
    """
    if isinstance(x, Quantized):
        return encoded(to_device(x.values, device), x._encoding)
    backend, array = _backends.select(device), as_any_array(x, "x")
    if isinstance(array, DeviceBuffer):
        is_its_kind = array.device.partition(":")[0] == backend.name.partition(":")[0]
        if array.device == backend.name or (is_its_kind and ":" not in device):
            return array
    return backend.upload(on_host(array))
