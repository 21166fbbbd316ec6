"""The devices that run steps. Each back end is imported only when it is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .protocol import Backend

_CHOICES = 'use "cpu", "auto", "hip", or "hip:" and a number'


def select(device: str) -> Backend:
    """The back end that a `device` argument names. "auto" is the first usable GPU, or else the CPU."""
    if not isinstance(device, str):
        raise TypeError(f"device={device!r} is not a string; {_CHOICES}")
    if device.strip().lower() != "cpu":
        from .hip import select as select_gpu

        if (gpu := select_gpu(device)) is not None:
            raise ValueError(f"models do not run on {gpu.name}; use device='cpu'")
    from .cpu import BACKEND

    return BACKEND
