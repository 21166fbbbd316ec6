"""Which GPUs there are and which are usable. Each is found, loaded and checked once, when first asked for."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

from . import known_answer
from .gpu import Gpu
from .runtime import DeviceError, DeviceMemoryError, Runtime

STATUS = "verified under emulation, not yet run on AMD hardware"


def code_objects() -> dict[str, Path]:
    """The bundled kernels, by architecture."""
    folders = sys.modules[__name__.rpartition(".")[0]].__path__  # an editable install has two
    found = {path.stem: path for folder in folders for path in Path(folder).glob("gfx*.hsaco")}
    return {name: found[name] for name in sorted(found, key=lambda name: (len(name), name))}


class Machine:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self._lock = threading.Lock()
        self._gpus: list[Gpu] | None = None
        self._no_gpus = ""
        self._faults: dict[int, str] = {}  # empty for a GPU that has passed

    def reset_lock(self) -> None:
        self._lock = threading.Lock()

    def gpus(self) -> list[Gpu]:
        """At least one, usable or not; otherwise this raises, with the reason."""
        with self._lock:
            if self._gpus is None:
                try:
                    self._gpus = self._find()
                except DeviceError as error:
                    self._gpus, self._no_gpus = [], str(error)
        if not self._gpus:
            raise DeviceError(self._no_gpus)
        self._gpus[0].runtime.check_process()
        return self._gpus

    def _find(self) -> list[Gpu]:
        if not code_objects():
            raise DeviceError(
                "this build has no GPU kernels: they are built on Linux x86-64, unless UIF_NATIVE_HIP=0"
            )
        self.runtime = runtime = self.runtime or Runtime()
        return [Gpu(runtime, index) for index in range(runtime.device_count())]

    def fault(self, gpu: Gpu) -> str:
        """Why a GPU is unusable, or nothing."""
        with self._lock:
            if gpu.index in self._faults:
                return self._faults[gpu.index]
            try:
                _prepare(gpu)
                fault, lasting = "", True
            except DeviceError as error:
                fault, lasting = str(error), not isinstance(error, DeviceMemoryError)
            if fault:
                gpu.unload()
            if lasting:
                self._faults[gpu.index] = fault
            return fault

    def usable(self) -> list[Gpu]:
        try:
            return [gpu for gpu in self.gpus() if not self.fault(gpu)]
        except DeviceError:
            return []

    def open(self, index: int) -> Gpu:
        gpus = self.gpus()
        if index >= len(gpus):
            raise DeviceError(f"there is no hip:{index}; this machine has {', '.join(g.name for g in gpus)}")
        if fault := self.fault(gpus[index]):
            raise DeviceError(fault)
        return gpus[index]

    def first_usable(self) -> Gpu:
        faults = []
        for gpu in self.gpus():
            faults.append(self.fault(gpu))
            if not faults[-1]:
                return gpu
        raise DeviceError("; ".join(faults))


def _prepare(gpu: Gpu) -> None:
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
    gpu.load(image)
    known_answer.check(gpu)


machine = Machine()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=machine.reset_lock)


def devices() -> tuple[str, ...]:
    """The devices that can be used here: "cpu", then each AMD GPU that passes its check, such as "hip:0".

    The first call loads the HIP runtime, if there is one. `uif-native cpuinfo` says why a GPU is left out.
    """
    return ("cpu", *(gpu.name for gpu in machine.usable()))


def report() -> dict[str, Any]:
    """The GPU section of `uif-native cpuinfo`."""
    rows, reason = [], None
    try:
        for gpu in machine.gpus():
            fault = machine.fault(gpu)
            rows.append(
                {"name": gpu.name, **gpu.properties._asdict(), "usable": not fault, "reason": fault or None}
            )
        machine.first_usable()
    except DeviceError as error:
        reason = str(error)
    runtime = machine.runtime
    return {
        "status": STATUS,
        "runtime": runtime and {"library": runtime.library, "version": runtime.version},
        "architectures": list(code_objects()),
        "devices": rows,
        "reason": reason,
    }
