"""The AMD GPU back end. Importing it loads neither NumPy nor the HIP runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .discovery import machine, report

if TYPE_CHECKING:
    from ..protocol import Backend

__all__ = ["machine", "open_device", "report"]


def open_device(index: int | None) -> Backend:
    gpu = machine.first_usable(machine.gpus()) if index is None else machine.open(index)
    from ..gpu.backend import GpuBackend

    return GpuBackend(gpu)
