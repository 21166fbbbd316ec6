"""The AMD GPU back end. Importing it loads neither NumPy nor the HIP runtime; `backend` has the rest."""

from .discovery import devices, report
from .runtime import DeviceError

__all__ = ["DeviceError", "devices", "report"]
