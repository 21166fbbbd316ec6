"""Finds and calls libamdhip64. tests/gpu holds each signature, constant and offset here to its headers."""

import ctypes
import glob
import os
import re
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import NamedTuple

from ..gpu.device import Properties, check_process
from ..gpu.errors import DeviceError, DeviceMemoryError

LIBRARY_VARIABLE = "UIF_NATIVE_HIP_LIBRARY"
SONAMES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so")
MAJOR_VERSIONS = (5, 6, 7)

# Each returns a hipError_t.
SIGNATURES: dict[str, tuple[type, ...]] = {
    "hipRuntimeGetVersion": (POINTER(c_int),),
    "hipInit": (c_uint,),
    "hipGetLastError": (),
    "hipGetDeviceCount": (POINTER(c_int),),
    "hipGetDevice": (POINTER(c_int),),
    "hipSetDevice": (c_int,),
    "hipMalloc": (POINTER(c_void_p), c_size_t),
    "hipFree": (c_void_p,),
    "hipMemcpy": (c_void_p, c_void_p, c_size_t, c_int),
    "hipModuleLoadData": (POINTER(c_void_p), c_void_p),
    "hipModuleUnload": (c_void_p,),
    "hipModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "hipModuleLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
    "hipStreamSynchronize": (c_void_p,),
    "hipStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "hipEventCreateWithFlags": (POINTER(c_void_p), c_uint),
    "hipEventRecord": (c_void_p, c_void_p),
    "hipEventDestroy": (c_void_p,),
}
CONSTANTS = {
    "hipErrorOutOfMemory": 2,
    "hipErrorNoDevice": 100,
    "hipErrorInvalidDevice": 101,
    "hipMemcpyHostToDevice": 1,
    "hipMemcpyDeviceToHost": 2,
    "hipEventDisableTiming": 2,
    "HIP_LAUNCH_PARAM_BUFFER_POINTER": 1,
    "HIP_LAUNCH_PARAM_BUFFER_SIZE": 2,
    "HIP_LAUNCH_PARAM_END": 3,
}


class PropertyLayout(NamedTuple):
    """The size of hipDeviceProp_t and the offsets of the fields that we read, under their own names."""

    size: int
    name: int
    totalGlobalMem: int
    multiProcessorCount: int
    gcnArchName: int


# HIP 6 rearranged the structure and renamed the function.
PROPERTY_LAYOUTS = {
    "hipGetDevicePropertiesR0600": PropertyLayout(1472, 0, 288, 388, 1160),
    "hipGetDeviceProperties": PropertyLayout(792, 0, 256, 336, 396),
}


def _rocm_folders() -> list[str]:
    """Newer releases install side by side, as core-X.Y. The newest comes first."""
    root = os.environ.get("ROCM_PATH") or "/opt/rocm"
    releases = glob.glob("core*", root_dir=root)
    releases.sort(key=lambda name: [int(number) for number in re.findall("[0-9]+", name)], reverse=True)
    return [os.path.join(root, release, "lib") for release in ("", *releases)]


def _open_library() -> tuple[str, ctypes.CDLL]:
    chosen = os.environ.get(LIBRARY_VARIABLE, "").strip()
    if chosen:
        try:
            return chosen, ctypes.CDLL(chosen)
        except OSError as error:
            raise DeviceError(f"{LIBRARY_VARIABLE}={chosen!r} cannot be loaded: {error}") from None
    # A runtime that is already in the process, such as PyTorch's own, comes first: two cannot share memory.
    attempts = [(name, os.RTLD_NOLOAD) for name in SONAMES]
    for folder in ("", *_rocm_folders()):
        attempts += [(os.path.join(folder, name), os.RTLD_LOCAL) for name in SONAMES]
    damaged = ""
    for name, mode in attempts:
        try:
            return name, ctypes.CDLL(name, mode)
        except OSError as error:
            if mode != os.RTLD_NOLOAD and not str(error).startswith(f"{name}: cannot open"):
                damaged = damaged or f" ({error})"
    raise DeviceError(
        f"no HIP runtime: libamdhip64 could not be loaded{damaged}; "
        f"install ROCm 5, 6 or 7, or set {LIBRARY_VARIABLE} to its path"
    )


class Runtime:
    """One loaded HIP runtime. It belongs to the process that loaded it."""

    def __init__(self) -> None:
        self.library, self._library = _open_library()
        self._process = os.getpid()
        try:
            self._properties_function = next(
                (name for name in PROPERTY_LAYOUTS if hasattr(self._library, name)), "hipGetDeviceProperties"
            )
            for name, parameters in {**SIGNATURES, self._properties_function: (c_void_p, c_int)}.items():
                getattr(self._library, name).argtypes = parameters
            self._library.hipGetErrorName.restype = c_char_p
        except AttributeError as error:
            raise DeviceError(f"{self.library} is not a HIP runtime that we know: {error}") from None

        # A runtime that cannot start may not answer; `device_count` then gives the reason.
        number = c_int()
        known = self.status("hipRuntimeGetVersion", byref(number)) == 0
        major, minor, patch = number.value // 10**7, number.value // 10**5 % 100, number.value % 10**5
        self.version = f"{major}.{minor}.{patch}" if known else "unknown"
        if known and major not in MAJOR_VERSIONS:
            raise DeviceError(f"{self.library} is HIP {self.version}; uif-native needs HIP 5, 6 or 7")

    def check_process(self) -> None:
        check_process(self._process, "HIP")

    def status(self, function: str, *arguments: object) -> int:
        """Calls a function and returns its hipError_t."""
        self.check_process()
        status: int = getattr(self._library, function)(*arguments)
        if status:
            self._library.hipGetLastError()  # or the next library to ask would take our error for its own
        return status

    def describe(self, status: int) -> str:
        name = self._library.hipGetErrorName(status) or b"unknown error"
        return f"{name.decode(errors='replace')} ({status})"

    def call(self, function: str, *arguments: object, doing: str = "") -> None:
        status = self.status(function, *arguments)
        if status:
            kind = DeviceMemoryError if status == CONSTANTS["hipErrorOutOfMemory"] else DeviceError
            raise kind(f"{doing or 'the HIP runtime'} failed: {function} returned {self.describe(status)}")

    def device_count(self) -> int:
        """At least one; otherwise this raises, with the reason."""
        count = c_int()
        status = self.status("hipInit", 0) or self.status("hipGetDeviceCount", byref(count))
        if status not in (0, CONSTANTS["hipErrorNoDevice"], CONSTANTS["hipErrorInvalidDevice"]):
            raise DeviceError(f"the HIP runtime failed to start: {self.describe(status)}")
        if status or count.value < 1:
            answer = f" ({self.library} answered {self.describe(status)})" if status else ""
            raise DeviceError(
                f"no AMD GPU was found{answer}; "
                "if there is one, check HIP_VISIBLE_DEVICES and access to /dev/kfd"
            )
        return count.value

    def properties(self, index: int) -> Properties:
        layout = PROPERTY_LAYOUTS[self._properties_function]
        buffer = ctypes.create_string_buffer(4 * layout.size)  # room for a release that adds fields
        self.call(self._properties_function, buffer, index, doing=f"describing hip:{index}")

        def text(offset: int) -> str:
            return buffer.raw[offset : offset + 256].split(b"\0")[0].decode(errors="replace")

        return Properties(
            model=text(layout.name),
            architecture=text(layout.gcnArchName).split(":")[0],  # "gfx90a:sramecc+:xnack-"
            memory_bytes=c_size_t.from_buffer(buffer, layout.totalGlobalMem).value,
            compute_units=c_int.from_buffer(buffer, layout.multiProcessorCount).value,
        )
