"""ONNX Runtime's functions about the whole process: its version, its providers and its switches."""

from __future__ import annotations

import enum
import operator
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._backends import hip
from .._core import runtime, version

VERSION = "1.32.0"  # The release of ONNX Runtime whose interface this is. _stand_in states it too.
PROVIDER = "CPUExecutionProvider"
AMD_PROVIDERS = ("MIGraphXExecutionProvider", "ROCMExecutionProvider")  # Our HIP back end is both.
# Applications check a provider's spelling against these.
_AMD_VENDOR = 0x1002  # on the PCI bus
_KNOWN_PROVIDERS = (
    "Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN WebGpu Xnnpack"
    " CANN Azure CPU"
)

Providers = Sequence[str | tuple[str, Any]]
ProviderOptions = Sequence[Mapping[Any, Any]]


@dataclass
class _Settings:
    stands_in: bool = False
    falls_back: bool = False
    shared_threads: int = 0
    seed: int | None = None
    # The last call of each switch, as a function's name and its arguments, to repeat to the real one.
    switches: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)


settings = _Settings()


def warn(message: str) -> None:
    """Blames the first caller outside this folder."""
    frame: Any = sys._getframe()
    level, folder = 1, os.path.dirname(__file__)
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == folder:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"uif-native {version} ({runtime.variant()}), with the interface of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def get_available_providers() -> list[str]:
    return [*(AMD_PROVIDERS if hip.machine.usable_gpus() else ()), PROVIDER]


def get_all_providers() -> list[str]:
    return [f"{name}ExecutionProvider" for name in _KNOWN_PROVIDERS.split()]


def read_providers(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[Any, Any]]:
    """Each provider's options, in the order of preference."""
    entries: list[Any] = [providers] if isinstance(providers, str) else list(providers or ())
    if entries and options is not None:
        if not isinstance(options, Sequence) or len(options) != len(entries):
            raise ValueError(f"provider_options={options!r} must list a dict for each of {entries}")
        entries = list(zip(entries, options, strict=True))
    chosen: dict[str, dict[Any, Any]] = {}
    for entry in entries:
        match (entry, None) if isinstance(entry, str) else entry:
            case (str(name), Mapping() | None as own):
                chosen.setdefault(name, dict(own or {}))
            case _:
                raise ValueError(f"a provider must be a name, with or without a dict, not {entry!r}")
    return chosen


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtHardwareDevice(NamedTuple):
    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int
    metadata: dict[str, str]


class OrtEpDevice(NamedTuple):
    ep_name: str
    ep_vendor: str
    ep_metadata: dict[str, str]
    ep_options: dict[str, str]
    device: OrtHardwareDevice


def get_ep_devices() -> list[OrtEpDevice]:
    cpu = OrtHardwareDevice(OrtHardwareDeviceType.CPU, "", 0, 0, {})
    offers = [
        (
            name,
            {"device_id": str(gpu.index)},
            OrtHardwareDevice(OrtHardwareDeviceType.GPU, "AMD", _AMD_VENDOR, gpu.index, {}),
        )
        for name in AMD_PROVIDERS
        for gpu in hip.machine.usable_gpus()
    ]
    return [
        OrtEpDevice(name, "uif-native", {"version": version}, options, device)
        for name, options, device in (*offers, (PROVIDER, {}, cpu))
    ]


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The first is the thread count of later sessions whose `use_per_session_threads` is off."""
    settings.shared_threads = operator.index(intra_op_num_threads)


def set_seed(seed: int) -> None:
    """Seeds the random operators of later sessions, where they have no seed of their own."""
    settings.seed = operator.index(seed)
    settings.switches["seed"] = "set_seed", (settings.seed,)


# uif-native neither logs nor reports its use, so these four matter only to the real one.
def set_default_logger_severity(severity: int) -> None:
    if not 0 <= operator.index(severity) <= 4:
        raise RuntimeError(f"the severity must be from 0 (verbose) to 4 (fatal), not {severity!r}")
    settings.switches["severity"] = "set_default_logger_severity", (operator.index(severity),)


def set_default_logger_verbosity(verbosity: int) -> None:
    settings.switches["verbosity"] = "set_default_logger_verbosity", (operator.index(verbosity),)


def disable_telemetry_events() -> None:
    settings.switches["telemetry"] = "disable_telemetry_events", ()


def enable_telemetry_events() -> None:
    settings.switches["telemetry"] = "enable_telemetry_events", ()


def set_default_logger_callback(callback: Any, *arguments: Any, **named: Any) -> None:
    """Nothing is logged, so it is never called."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None) -> None:
    """There are no libraries to load."""
