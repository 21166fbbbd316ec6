"""The AMD GPU back end. Importing it loads neither NumPy nor the HIP runtime; `backend` has the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import discovery
from .discovery import devices, report
from .runtime import DeviceError

if TYPE_CHECKING:
    from ..protocol import Backend

__all__ = ["DeviceError", "devices", "open_device", "report"]


def open_device(index: int | None) -> Backend:
    gpu = discovery.machine.first_usable() if index is None else discovery.machine.open(index)
    from .backend import HipBackend

    return HipBackend(gpu)
