"""Finds the devices of every OpenCL platform. They are numbered in the order in which those list them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..._extras import require
from ..gpu import machine as shared
from ..gpu.device import Product
from ..gpu.errors import DeviceError

if TYPE_CHECKING:
    from .device import OpenClGpu

STATUS = "verified on OpenCL runtimes for CPUs, not yet run on a GPU"
_REPORTED = ("is_gpu", "subgroups", "half_arithmetic")


class Machine(shared.Machine["OpenClGpu"]):
    def _find(self) -> list[OpenClGpu]:
        try:
            require("pyopencl", extra="opencl")
        except (ImportError, RuntimeError) as error:  # NumPy raises the second on a CPU that it has dropped.
            raise DeviceError(str(error)) from None
        from .device import OpenClGpu, all_devices

        if not (devices := all_devices()):
            raise DeviceError(
                "no OpenCL device was found; install your GPU's driver, such as intel-opencl-icd, "
                "and check access to /dev/dri"
            )
        return [OpenClGpu(device, index) for index, device in enumerate(devices)]

    def _prepare(self, gpu: OpenClGpu) -> None:
        gpu.open()
        gpu.product_kernel(Product("gemm", "float32", 1, 1, 1, 1))  # No tile is used before it has passed.


machine = Machine()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=machine.reset_lock)


def first_gpu() -> OpenClGpu:
    """OpenCL on a CPU is slower than our own kernels, so "auto" never takes it."""
    return machine.first_usable(gpu for gpu in machine.gpus() if gpu.is_gpu)


def report() -> dict[str, Any]:
    """The OpenCL section of `uif-native cpuinfo`."""
    found = machine.report()
    for row, gpu in zip(found["devices"], machine.gpus() if found["devices"] else (), strict=True):
        row |= {"driver": gpu.driver} | {name: getattr(gpu.features, name) for name in _REPORTED}
    return {"status": STATUS, **found}
