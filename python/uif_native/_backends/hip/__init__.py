"""The AMD GPU back end. Importing it loads neither NumPy nor the HIP runtime."""

from importlib import import_module
from typing import TYPE_CHECKING

from .discovery import devices, report, select
from .gpu import Gpu
from .runtime import DeviceError

if TYPE_CHECKING:
    from .array import DeviceArray
    from .convolution import Geometry, convolve, describe
    from .operation import Epilogue, Weights
    from .product import matmul
    from .transfer import adopt, dequantize, upload

__all__ = [
    "DeviceArray",
    "DeviceError",
    "Epilogue",
    "Geometry",
    "Gpu",
    "Weights",
    "adopt",
    "convolve",
    "dequantize",
    "describe",
    "devices",
    "matmul",
    "report",
    "select",
    "upload",
]

_NEED_NUMPY = {
    "DeviceArray": ".array",
    "Epilogue": ".operation",
    "Geometry": ".convolution",
    "Weights": ".operation",
    "adopt": ".transfer",
    "convolve": ".convolution",
    "dequantize": ".transfer",
    "describe": ".convolution",
    "matmul": ".product",
    "upload": ".transfer",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _NEED_NUMPY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_NEED_NUMPY[name], __name__), name)
        return value
