"""The devices that run steps.

A back end is a module or a folder here, named as its device is, with a function `open_device`. Each is
imported only when it is asked for.
"""

from __future__ import annotations

import functools
import re
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from . import dlpack

if TYPE_CHECKING:
    from collections.abc import Callable

    from .protocol import Backend, DeviceBuffer

_CHOICES = 'use "cpu", "auto", "hip", or "hip:" and a number'


@functools.cache
def _cpu() -> Backend:
    from .cpu import BACKEND

    return BACKEND


@functools.lru_cache(maxsize=16)
def _opener(family: str) -> Callable[[int | None], Backend] | None:
    module = f"{__name__}.{family}"
    return getattr(import_module(module), "open_device", None) if find_spec(module) else None


def select(device: str) -> Backend:
    """The back end that a `device` argument names. "auto" is the first usable GPU, or else the CPU."""
    if not isinstance(device, str):
        raise TypeError(f"device={device!r} is not a string; {_CHOICES}")
    name = device.strip().lower()
    if name == "cpu":
        return _cpu()
    if name == "auto":
        from .hip import DeviceError

        try:
            return select("hip")
        except DeviceError:
            return _cpu()
    match = re.fullmatch("([a-z]{1,32})(?::([0-9]{1,9}))?", name)
    if not match or not (open_device := _opener(match[1])):
        raise ValueError(f"unknown device {device!r}; {_CHOICES}")
    return open_device(int(match[2]) if match[2] else None)


def adopt(value: Any) -> DeviceBuffer | None:
    """`value` as a buffer, without a copy, if it lies on a device that has a back end."""
    if dlpack.device_type(value) != dlpack.ROCM:
        return None

    from .hip import transfer

    return transfer.adopt(value)
