"""The OpenCL back end, which is made for Intel's graphics. Importing it loads neither NumPy nor a runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .discovery import first_gpu, machine, report

if TYPE_CHECKING:
    from ..protocol import Backend

__all__ = ["first_gpu", "machine", "open_device", "report"]


def open_device(index: int | None) -> Backend:
    """Without a number, GPUs come before the other devices."""
    if index is None:
        gpu = machine.first_usable(sorted(machine.gpus(), key=lambda gpu: not gpu.is_gpu))
    else:
        gpu = machine.open(index)
    from ..gpu.backend import GpuBackend

    return GpuBackend(gpu)
