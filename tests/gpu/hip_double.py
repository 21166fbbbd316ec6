"""Builds and drives the test double of libamdhip64 in double/."""

import ctypes
import gc
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from uif_native._backends.hip import discovery

SOURCES = Path(__file__).parent / "double"
KERNELS = Path(__file__).parents[2] / "csrc/kernels/hip"
SHARED_WITH_OPENCL = Path(__file__).parents[2] / "python/uif_native/_backends/gpu"

# One architecture for each distinct set of tile operations, and the others that share its source.
FAMILIES = ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201")
RELATIVES = {
    "gfx950": "gfx942",
    "gfx1101": "gfx1100",
    "gfx1102": "gfx1100",
    "gfx1151": "gfx1100",
    "gfx1200": "gfx1201",
}
ARCHITECTURES = (*FAMILIES, *RELATIVES)


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")


def compile_cpp(*arguments):
    need(shutil.which("g++"), "g++")
    flags = ["-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fwrapv", "-Wall", "-Wextra", "-Wno-psabi"]
    done = subprocess.run(["g++", *flags, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Double:
    def __init__(self, folder):
        self.folder = folder
        self.library = folder / "libamdhip64.so.6"
        self._emulator = ["-Wl,--no-as-needed", folder / "libemulator.so"]
        compile_cpp("-shared", "-O2", SOURCES / "work_group.cpp", "-o", folder / "libemulator.so")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = [pool.submit(self.build_kernels, KERNELS, name, folder) for name in FAMILIES]
            self.build_runtime(self.library)
            for job in jobs:
                job.result()
        for name, family in RELATIVES.items():
            (folder / f"{name}.so").symlink_to(f"{family}.so")
        self.calls = ctypes.CDLL(str(self.library))
        self.calls.double_count.restype = ctypes.c_long

    def build_runtime(self, library, *flags):
        compile_cpp("-shared", *flags, SOURCES / "amdhip64.cpp", *self._emulator, "-ldl", "-o", library)

    def build_kernels(self, sources, architecture, folder, optimisation="-O1"):
        compile_cpp(
            *("-shared", optimisation, "-fvisibility=hidden", f"-D__{architecture}__", *self._emulator),
            *(
                "-I",
                SHARED_WITH_OPENCL,
                "-include",
                SOURCES / "builtins.h",
                "-x",
                "c++",
                sources / "kernels.hip",
            ),
            *("-o", folder / f"{architecture}.so"),
        )

    def count(self, name):
        return self.calls.double_count(name.encode())

    def plug(self, monkeypatch, *architectures, machine=None, **settings):
        """Makes the package see these GPUs, as if for the first time unless a `machine` has seen them."""
        monkeypatch.setenv("UIF_NATIVE_HIP_LIBRARY", str(settings.pop("library", self.library)))
        for name, value in {"devices": " ".join(architectures), "kernels": self.folder, **settings}.items():
            monkeypatch.setenv(f"HIP_DOUBLE_{name.upper()}", str(value))
        forget_gpus(monkeypatch, machine)

    def live_allocations(self):
        """Those still referred to: neither garbage nor spare blocks."""
        gc.collect()
        for gpu in discovery.machine._gpus or ():
            gpu.free_spare_memory()
        return self.count("live allocations")


def forget_gpus(monkeypatch, machine=None):
    monkeypatch.setattr(discovery.machine, "__dict__", vars(machine or discovery.Machine()))
