"""Finds AMD GPUs, and loads the kernels for each."""

import os
import sys
from pathlib import Path
from typing import Any

from ..gpu import known_answer
from ..gpu import machine as shared
from ..gpu.errors import DeviceError
from .device import HipGpu, tiled_kernel
from .runtime import Runtime

STATUS = "verified under emulation, not yet run on AMD hardware"


def code_objects() -> dict[str, Path]:
    """The bundled kernels, by architecture."""
    folders = sys.modules[__name__.rpartition(".")[0]].__path__  # an editable install has two
    found = {path.stem: path for folder in folders for path in Path(folder).glob("gfx*.hsaco")}
    return {name: found[name] for name in sorted(found, key=lambda name: (len(name), name))}


class Machine(shared.Machine[HipGpu]):
    runtime: Runtime | None = None

    def _find(self) -> list[HipGpu]:
        if not code_objects():
            raise DeviceError(
                "this build has no GPU kernels: they are built on Linux x86-64, unless UIF_NATIVE_HIP=0"
            )
        self.runtime = runtime = self.runtime or Runtime()
        return [HipGpu(runtime, index) for index in range(runtime.device_count())]

    def _prepare(self, gpu: HipGpu) -> None:
        gpu.load(_image_for(gpu))
        try:
            for type_name in known_answer.ENCODERS:  # every matrix instruction, loader and tile size, once
                known_answer.check(gpu, tiled_kernel("gemm", type_name, 64), type_name)
                known_answer.check(gpu, tiled_kernel("conv", type_name, 128), type_name)
        except DeviceError:
            gpu.unload()
            raise


def _image_for(gpu: HipGpu) -> bytes:
    bundled, (model, architecture, *_) = code_objects(), gpu.properties
    if architecture not in bundled:
        raise DeviceError(
            f"{gpu.name} ({model}) has the architecture {architecture!r}, "
            f"and this build has kernels only for {', '.join(bundled)}"
        )
    try:
        image = bundled[architecture].read_bytes()
    except OSError as error:
        raise DeviceError(f"the kernels for {architecture} cannot be read: {error}") from None
    # The runtime is not told the image's length, so it would read past the end of a truncated one.
    sections_end = int.from_bytes(image[40:48], "little") + 64 * int.from_bytes(image[60:62], "little")
    if not image.startswith(b"\x7fELF") or not 64 <= sections_end <= len(image):
        raise DeviceError(f"{bundled[architecture]} is damaged; install uif-native again")
    return image


machine = Machine()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=machine.reset_lock)


def report() -> dict[str, Any]:
    """The GPU section of `uif-native cpuinfo`."""
    found, runtime = machine.report(), machine.runtime
    return {
        "status": STATUS,
        "runtime": runtime and {"library": runtime.library, "version": runtime.version},
        "architectures": list(code_objects()),
        **found,
    }
