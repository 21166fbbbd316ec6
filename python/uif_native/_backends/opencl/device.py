"""One OpenCL device: its programs, its memory and its launches, which all go to one queue."""

from __future__ import annotations

import atexit
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl

from .. import dlpack
from ..gpu.device import Call, Gpu, Host, Kernel, Memory, Pointer, Product, Properties, check_process
from ..gpu.errors import DeviceError, DeviceMemoryError
from . import sources
from .cache import Cache
from .tuning import Features, Tuner

SPARE_BYTES = 256  # after every buffer, since a kernel reads whole blocks of columns
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)


def all_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    with suppress(cl.Error):  # There is no platform.
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # Its driver is installed, but not its hardware.
                devices += platform.get_devices()
    return devices


def _features(device: cl.Device) -> Features:
    extensions = set(device.extensions.split())
    return Features(
        is_gpu=bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU,
        subgroups={"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions,
        emulates_subgroups=device.platform.name == "Portable Computing Language",
        half_arithmetic="cl_khr_fp16" in extensions,
        vector_width=next((width for width in (16, 8) if device.native_vector_width_float >= width), 4),
    )


class OpenClGpu(Gpu):
    """A memory's handle is a buffer."""

    FAMILY, DLPACK_TYPE, BLOCK = "opencl", dlpack.OPENCL, sources.LANES

    def __init__(self, device: cl.Device, index: int) -> None:
        platform, most = device.platform, min(device.max_work_group_size, device.max_work_item_sizes[0], 256)
        properties = Properties(
            device.name.strip(), platform.name, device.global_mem_size, device.max_compute_units
        )
        super().__init__(index, properties, 1 << most.bit_length() - 1)
        self.features, self.driver = _features(device), device.driver_version
        self.is_gpu = self.features.is_gpu
        self._device, self._process = device, os.getpid()
        self._building, self._launching = threading.Lock(), threading.Lock()
        self._entries: dict[tuple[str, str], cl.Kernel] = {}

    def open(self) -> None:
        device = self._device
        identity = (device.platform.name, device.platform.version, device.name, device.version, self.driver)
        self.cache = Cache(repr((*identity, self.properties.compute_units)))
        self._tuner = Tuner(self, self.features, self.cache)
        with self._doing("starting"):
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context)
        atexit.register(self._drain)

    def _drain(self) -> None:
        """A runtime may crash if it is unloaded while it works."""
        with suppress(DeviceError):
            self.synchronize()

    def check_process(self) -> None:
        check_process(self._process, "OpenCL")

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        self.check_process()
        try:
            yield
        except cl.Error as error:
            kind = DeviceMemoryError if error.code in _OUT_OF_MEMORY else DeviceError
            raise kind(f"{what} on {self.name} failed: {' '.join(str(error).split())[:1000]}") from None

    def product_kernel(self, product: Product) -> Kernel:
        self.check_process()
        return self._tuner.choose(product)

    def _obtain(self, size: int) -> cl.Buffer:
        with self._doing(f"allocating {size:,} bytes of memory"):
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size + SPARE_BYTES)

    def _free(self, handle: cl.Buffer) -> None:
        with self._doing("freeing memory"):
            handle.release()

    def write(self, memory: Memory, source: Host) -> None:
        with self._doing("copying to memory"):
            cl.enqueue_copy(self._queue, memory.handle, source)

    def read(self, target: Host, source: Pointer) -> None:
        assert source.memory is not None
        with self._doing("running kernels or reading their result"):
            cl.enqueue_copy(self._queue, target, source.memory.handle, src_offset=source.offset)

    def synchronize(self) -> None:
        with self._doing("running kernels"):
            self._queue.finish()

    def _build(self, text: str, options: str) -> cl.Program:
        options = f"-cl-std=CL1.2 -w {options}"
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options += " -cl-fp32-correctly-rounded-divide-sqrt"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some compilers log their progress.
            if binary := self.cache.load("binary", options + text):
                with suppress(cl.Error):
                    return cl.Program(self._context, [self._device], [binary]).build(options)
            program = cl.Program(self._context, text).build(options, cache_dir=False)
        self.cache.store("binary", options + text, bytes(program.binaries[0]))
        return program

    def _entry(self, call: Call) -> cl.Kernel:
        """Making one takes far longer than setting its arguments, so every call of a kernel shares it."""
        name, options = key = call.kernel.name, sources.options(call.kernel)
        if key not in self._entries:
            with self._doing(f"building {name}"), self._building:
                entry = cl.Kernel(self._build(sources.source(name), options), name)
                types = (
                    [np.dtype(f"V{len(x)}")] if isinstance(x, bytes) else [None, np.int64]
                    for x in call.arguments
                )
                entry.set_scalar_arg_dtypes([dtype for some in types for dtype in some])
                self._entries.setdefault(key, entry)
        return self._entries[key]

    def bind(self, call: Call) -> tuple[cl.Kernel, list[Any]]:
        size = call.kernel.group_size
        values: list[Any] = [self._queue, (call.groups * size,), (size,)]
        for x in call.arguments:
            values += (x,) if isinstance(x, bytes) else (x.memory and x.memory.handle, x.offset)
        return self._entry(call), values

    def play(self, calls: Sequence[tuple[cl.Kernel, list[Any]]]) -> None:
        with self._doing("launching a kernel"), self._launching:
            for entry, values in calls:
                entry(*values)
            self._queue.flush()
