"""One AMD GPU: its code object, its memory and its launches, which all go to its default stream."""

import ctypes
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from ..._core import dlpack as capsules
from .. import dlpack
from ..gpu.device import Call, Gpu, Host, Kernel, Memory, PlannedMemory, Pointer, Product
from ..gpu.errors import DeviceError
from .runtime import CONSTANTS, Runtime

GROUP_SIZE = 256
GROUPS_PER_LAUNCH = 2**23  # a launch must have fewer than 2**32 work-items
_ITEM_SIZES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}


class _Launch(NamedTuple):
    doing: str
    arguments: tuple[Any, ...]  # of hipModuleLaunchKernel
    owners: tuple[Any, ...]  # what those point to


def tiled_kernel(family: str, type_name: str, size: int) -> Kernel:
    return Kernel(f"{family}_{type_name}_{size}", GROUP_SIZE, (size, size), takes_window=family == "conv")


def _address(pointer: Pointer) -> int:
    return 0 if pointer.memory is None else int(pointer.memory.handle + pointer.offset)


def _host_side(data: Host) -> tuple[Any, int]:
    return (data, ctypes.sizeof(data)) if isinstance(data, ctypes.Array) else (data.ctypes, data.nbytes)


class HipGpu(Gpu):
    """A memory's handle is its address."""

    FAMILY, DLPACK_TYPE, BLOCK = "hip", dlpack.ROCM, 1

    def __init__(self, runtime: Runtime, index: int) -> None:
        super().__init__(index, runtime.properties(index), GROUP_SIZE)
        self.runtime = runtime
        self._module = c_void_p()
        self._image = b""
        self._kernels: dict[str, c_void_p] = {}

    def check_process(self) -> None:
        self.runtime.check_process()

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The current device belongs to the thread, and other libraries rely on it."""
        previous = c_int()
        self.runtime.call("hipGetDevice", byref(previous))
        if previous.value == self.index:
            yield
            return
        self.runtime.call("hipSetDevice", self.index, doing=f"choosing {self.name}")
        try:
            yield
        finally:
            self.runtime.status("hipSetDevice", previous.value)

    def _call(self, doing: str, function: str, *arguments: object) -> None:
        with self._current():
            self.runtime.call(function, *arguments, doing=f"{doing} on {self.name}")

    def load(self, image: bytes) -> None:
        self._image = image  # the runtime may read it again
        self._call("loading the kernels", "hipModuleLoadData", byref(self._module), image)

    def unload(self) -> None:
        self._kernels.clear()
        if self._module:
            with suppress(DeviceError):
                self._call("unloading the kernels", "hipModuleUnload", self._module)
            self._module = c_void_p()

    def product_kernel(self, product: Product) -> Kernel:
        if product.family == "depthwise":
            size = _ITEM_SIZES[product.type_name]
            return Kernel(f"depthwise_{product.type_name}", GROUP_SIZE, (64 * size, 64 // size), True)
        # The large tile halves the memory traffic, but only pays if it is well filled and fills the GPU.
        small, large = (product.tile_count((size, size)) for size in (64, 128))
        pays = large * 3 <= small and large >= self.properties.compute_units
        return tiled_kernel(product.family, product.type_name, 128 if pays else 64)

    def _obtain(self, size: int) -> int:
        address = c_void_p()
        self._call(f"allocating {size:,} bytes of memory", "hipMalloc", byref(address), size)
        return address.value or 0

    def _free(self, handle: int) -> None:
        self._call("freeing memory", "hipFree", handle)

    def distance(self, first: Memory, second: Memory) -> int | None:
        """Borrowed blocks may overlap any."""
        if isinstance(first, PlannedMemory) or isinstance(second, PlannedMemory):
            return super().distance(first, second)
        return int(second.handle - first.handle)

    def borrow(self, capsule: object) -> tuple[Memory, dlpack.Layout]:
        """Holds another library's tensor until our last kernel has finished with it."""
        owner, address, index, type_code, bits, shape, steps, flags = capsules.from_capsule(capsule)
        if index != self.index:
            raise BufferError(f"the tensor claimed to be on {self.name}, but its capsule says hip:{index}")
        memory = Memory(address)
        weakref.finalize(memory, self._give_back, owner).atexit = False
        return memory, dlpack.Layout(type_code, bits, shape, steps or (), flags)

    def export(self, pointer: Pointer, layout: dlpack.Layout, stream: int | None) -> object:
        assert pointer.memory is not None
        if stream is not None and stream > 2:  # the default stream is our own, and so already in order
            self._make_stream_wait(stream)
        pointer.memory.reusable_size.clear()
        address = 0 if 0 in layout.shape else _address(pointer)
        return capsules.to_capsule(pointer.memory, address, self.index, *layout)

    def _give_back(self, owner: object) -> None:
        with suppress(DeviceError):
            self.synchronize()

    def write(self, memory: Memory, source: Host) -> None:
        kind = CONSTANTS["hipMemcpyHostToDevice"]
        self._call("copying to memory", "hipMemcpy", memory.handle, *_host_side(source), kind)

    def read(self, target: Host, source: Pointer) -> None:
        doing, kind = "running kernels or reading their result", CONSTANTS["hipMemcpyDeviceToHost"]
        pointer, size = _host_side(target)
        self._call(doing, "hipMemcpy", pointer, _address(source), size, kind)

    def synchronize(self) -> None:
        self._call("running kernels", "hipStreamSynchronize", None)

    def _make_stream_wait(self, stream: int) -> None:
        """Holds back another stream's later work until ours so far is done."""
        doing, event = f"ordering stream {stream:#x}", c_void_p()
        self._call(doing, "hipEventCreateWithFlags", byref(event), CONSTANTS["hipEventDisableTiming"])
        try:
            self._call(doing, "hipEventRecord", event, None)
            self._call(doing, "hipStreamWaitEvent", stream, event, 0)
        finally:
            self._call(doing, "hipEventDestroy", event)

    def _function(self, name: str) -> c_void_p:
        if name not in self._kernels:
            found = c_void_p()
            self._call(f"finding {name}", "hipModuleGetFunction", byref(found), self._module, name.encode())
            self._kernels[name] = found
        return self._kernels[name]

    def bind(self, call: Call) -> list[_Launch]:
        # Each structure's size is a multiple of 8, so none needs padding before it.
        packed = b"".join(
            x if isinstance(x, bytes) else struct.pack("Q", _address(x)) for x in call.arguments
        )
        launches, doing = [], f"launching {call.kernel.name} on {self.name}"
        for first in range(0, call.groups, GROUPS_PER_LAUNCH):
            buffer, size = ctypes.create_string_buffer(packed), c_size_t(len(packed))
            struct.pack_into("I", buffer, 0, first)
            extra = (c_void_p * 5)(
                CONSTANTS["HIP_LAUNCH_PARAM_BUFFER_POINTER"],
                ctypes.addressof(buffer),
                CONSTANTS["HIP_LAUNCH_PARAM_BUFFER_SIZE"],
                ctypes.addressof(size),
                CONSTANTS["HIP_LAUNCH_PARAM_END"],
            )
            grid = (min(call.groups - first, GROUPS_PER_LAUNCH), 1, 1, GROUP_SIZE, 1, 1)
            arguments = (self._function(call.kernel.name), *grid, 0, None, None, extra)
            launches.append(_Launch(doing, arguments, (buffer, size)))
        return launches

    def play(self, calls: Sequence[list[_Launch]]) -> None:
        with self._current():
            for launches in calls:
                for doing, arguments, _ in launches:
                    self.runtime.call("hipModuleLaunchKernel", *arguments, doing=doing)
