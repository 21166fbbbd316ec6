"""The devices that run steps.

A back end is a module or a folder here, named as its device is, with a function `open_device`. Each is
imported only when it is asked for.
"""

from __future__ import annotations

import functools
import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from . import dlpack
from .gpu.errors import DeviceError

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

    from .protocol import Backend, DeviceBuffer

_CHOICES = 'use "cpu", "auto", "hip" or "opencl"; the last two may end in a colon and a number'


@functools.cache
def _cpu() -> Backend:
    from .cpu import BACKEND

    return BACKEND


@functools.lru_cache(maxsize=16)
def _opener(family: str) -> Callable[[int | None], Backend] | None:
    module = f"{__name__}.{family}"
    return getattr(import_module(module), "open_device", None) if find_spec(module) else None


def _first_gpu() -> Backend | None:
    from . import opencl

    with suppress(DeviceError):
        return select("hip")
    with suppress(DeviceError):
        return select(opencl.first_gpu().name)
    return None


def devices() -> tuple[str, ...]:
    """The devices that are worth using here: "cpu", then each GPU that passes its check, such as "hip:0".

    The first call loads the HIP and OpenCL runtimes, if there are any. `uif-native cpuinfo` says why a GPU is
    left out, and also lists OpenCL's devices that are no GPUs.
    """
    from . import hip, opencl

    return ("cpu", *(gpu.name for gpu in (*hip.machine.usable_gpus(), *opencl.machine.usable_gpus())))


def select(device: str) -> Backend:
    """The back end that a `device` argument names. "auto" is the first usable GPU, or else the CPU."""
    if not isinstance(device, str):
        raise TypeError(f"device={device!r} is not a string; {_CHOICES}")
    name = device.strip().lower()
    if name == "cpu":
        return _cpu()
    if name == "auto":
        return _first_gpu() or _cpu()
    match = re.fullmatch("([a-z]{1,32})(?::([0-9]{1,9}))?", name)
    if not match or not (open_device := _opener(match[1])):
        raise ValueError(f"unknown device {device!r}; {_CHOICES}")
    return open_device(int(match[2]) if match[2] else None)


def adopt(value: Any) -> DeviceBuffer | None:
    """`value` as a buffer, without a copy, if it lies on a device that has a back end."""
    from .protocol import DeviceBuffer

    if isinstance(value, DeviceBuffer):
        return value
    if dlpack.device_type(value) != dlpack.ROCM:
        return None

    from .hip import sharing

    return sharing.adopt(value)


def repeat(seen: dict[Any, Any], options: Any, compute: Callable[..., Any], *operands: Any) -> Any:
    """`compute(*operands)`, in less time if they are buffers and `seen` has a call like it."""
    return _repeats().repeat(seen, options, compute, *operands)


@functools.cache
def _repeats() -> ModuleType:
    return import_module(".gpu.repeats", __name__)
