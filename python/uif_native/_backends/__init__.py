"""The devices that run steps. Each back end is imported only when it is asked for."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

from . import dlpack

if TYPE_CHECKING:
    from .protocol import Backend, DeviceBuffer

_CHOICES = 'use "cpu", "auto", "hip", or "hip:" and a number'


@functools.cache
def _cpu() -> Backend:
    from .cpu import BACKEND

    return BACKEND


def select(device: str) -> Backend:
    """The back end that a `device` argument names. "auto" is the first usable GPU, or else the CPU."""
    if not isinstance(device, str):
        raise TypeError(f"device={device!r} is not a string; {_CHOICES}")
    name = device.strip().lower()
    if name == "cpu":
        return _cpu()
    if not (match := re.fullmatch("auto|hip(?::([0-9]{1,9}))?", name)):
        raise ValueError(f"unknown device {device!r}; {_CHOICES}")

    from .hip.discovery import machine
    from .hip.runtime import DeviceError

    try:
        gpu = machine.open(int(match[1])) if match[1] else machine.first_usable()
    except DeviceError:
        if name == "auto":
            return _cpu()
        raise

    from .hip.backend import HipBackend

    return HipBackend(gpu)


def adopt(value: Any) -> DeviceBuffer | None:
    """`value` as a buffer, without a copy, if it lies on a device that has a back end."""
    if dlpack.device_type(value) != dlpack.ROCM:
        return None

    from .hip import transfer

    return transfer.adopt(value)
