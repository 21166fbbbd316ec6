"""Which devices of one family there are, and which are usable. Each is checked once, when first asked for."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from .device import Gpu
from .errors import DeviceError, DeviceMemoryError

Device = TypeVar("Device", bound=Gpu)


class Machine(ABC, Generic[Device]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gpus: list[Device] | None = None
        self._no_gpus = ""
        self._faults: dict[int, str] = {}  # empty for a GPU that has passed

    @abstractmethod
    def _find(self) -> list[Device]:
        """At least one; otherwise this raises, with the reason."""

    @abstractmethod
    def _prepare(self, gpu: Device) -> None:
        """Loads its kernels and has it pass the known-answer check, or raises."""

    def reset_lock(self) -> None:
        self._lock = threading.Lock()

    def gpus(self) -> list[Device]:
        """At least one, usable or not; otherwise this raises, with the reason."""
        with self._lock:
            if self._gpus is None:
                try:
                    self._gpus = self._find()
                except DeviceError as error:
                    self._gpus, self._no_gpus = [], str(error)
        if not self._gpus:
            raise DeviceError(self._no_gpus)
        self._gpus[0].check_process()
        return self._gpus

    def fault(self, gpu: Device) -> str:
        """Why a GPU is unusable, or nothing."""
        with self._lock:
            if gpu.index in self._faults:
                return self._faults[gpu.index]
            try:
                self._prepare(gpu)
                fault, lasting = "", True
            except DeviceError as error:
                fault, lasting = str(error), not isinstance(error, DeviceMemoryError)
            if fault:
                gpu.free_spare_memory()
            if lasting:
                self._faults[gpu.index] = fault
            return fault

    def usable_gpus(self) -> list[Device]:
        try:
            return [gpu for gpu in self.gpus() if gpu.is_gpu and not self.fault(gpu)]
        except DeviceError:
            return []

    def open(self, index: int) -> Device:
        gpus = self.gpus()
        if index >= len(gpus):
            names = ", ".join(gpu.name for gpu in gpus)
            raise DeviceError(f"there is no {gpus[0].FAMILY}:{index}; this machine has {names}")
        return self.first_usable([gpus[index]])

    def first_usable(self, among: Iterable[Device]) -> Device:
        faults = []
        for gpu in among:
            faults.append(self.fault(gpu))
            if not faults[-1]:
                return gpu
        raise DeviceError("; ".join(faults) or "no GPU was found")

    def report(self) -> dict[str, Any]:
        """For `uif-native cpuinfo`: each device, and the reason if none is usable."""
        rows, reason = [], None
        try:
            for gpu in self.gpus():
                fault = self.fault(gpu)
                rows.append(
                    {
                        "name": gpu.name,
                        **gpu.properties._asdict(),
                        "usable": not fault,
                        "reason": fault or None,
                    }
                )
            self.first_usable(self.gpus())
        except DeviceError as error:
            reason = str(error)
        return {"devices": rows, "reason": reason}
