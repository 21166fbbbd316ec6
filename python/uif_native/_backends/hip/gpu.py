"""One GPU: its code object, its memory and its launches.

All work goes to the device's default stream, so it runs in the order in which it was asked for. Only this
module knows an address on the device.
"""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import Structure, byref, c_int, c_size_t, c_void_p
from typing import NamedTuple

from ..._core import dlpack as capsules
from .arguments import GROUP_SIZE, Problem
from .runtime import CONSTANTS, DeviceError, DeviceMemoryError, Runtime

GROUPS_PER_LAUNCH = 2**23  # a launch must have fewer than 2**32 work-items

# hipFree waits for the device, so a few freed blocks are kept for the next array of the same size.
SPARE_BLOCKS = 64
SPARE_BYTES = 256 * 2**20


class Memory:
    """Keeps device memory alive, whether ours or borrowed."""

    def __init__(self, address: int) -> None:
        self._address = address
        # Emptied once another library has seen the memory, since its streams may outlast its last reference.
        self._reusable_size: list[int] = []

    def pointer(self, offset: int = 0) -> c_void_p:
        """For a kernel's arguments. Offsets count bytes."""
        return c_void_p(self._address + offset)

    def distance(self, other: "Memory") -> int:
        """From this block's start to the other's. Borrowed blocks may overlap any."""
        return other._address - self._address

    def is_aligned(self, size: int) -> bool:
        return self._address % size == 0


class Layout(NamedTuple):
    """What DLPack says of a tensor, besides where it is."""

    type_code: int
    bits: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # strides, in elements; empty for a dense tensor from another library
    flags: int | None  # None asks for the capsule of DLPack before 1.0


class Gpu:
    def __init__(self, runtime: Runtime, index: int) -> None:
        self.runtime = runtime
        self.index = index
        self.name = f"hip:{index}"
        self.properties = runtime.properties(index)
        self._module = c_void_p()
        self._image = b""
        self._kernels: dict[str, c_void_p] = {}
        # (size, address). Finalizers may run at any moment, so this takes single list operations and no lock.
        self._spare: list[tuple[int, int]] = []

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
        self.free_spare_memory()
        self._kernels.clear()
        if self._module:
            with suppress(DeviceError):
                self._call("unloading the kernels", "hipModuleUnload", self._module)
            self._module = c_void_p()

    def allocate(self, size: int) -> Memory:
        self.runtime.check_process()
        size = max(size, 4)  # kernels may read the first element even of an empty array
        memory = Memory(self._take_spare(size) or self._allocate_new(size))
        memory._reusable_size.append(size)
        weakref.finalize(memory, self._release, memory._address, memory._reusable_size).atexit = False
        return memory

    def borrow(self, capsule: object) -> tuple[Memory, Layout]:
        """Holds another library's tensor until our last kernel has finished with it."""
        owner, address, index, type_code, bits, shape, steps, flags = capsules.from_capsule(capsule)
        if index != self.index:
            raise BufferError(f"the tensor claimed to be on {self.name}, but its capsule says hip:{index}")
        memory = Memory(address)
        weakref.finalize(memory, self._give_back, owner).atexit = False
        return memory, Layout(type_code, bits, shape, steps or (), flags)

    def lend(self, memory: Memory, offset: int, layout: Layout) -> object:
        """A DLPack capsule, which keeps the memory alive."""
        memory._reusable_size.clear()
        address = 0 if 0 in layout.shape else memory._address + offset
        return capsules.to_capsule(memory, address, self.index, *layout)

    def _take_spare(self, size: int) -> int | None:
        for block in self._spare[::-1]:
            if block[0] == size:
                with suppress(ValueError):  # another thread took it
                    self._spare.remove(block)
                    return block[1]
        return None

    def _allocate_new(self, size: int) -> int:
        if size > self.properties.memory_bytes:
            raise DeviceMemoryError(
                f"{self.name} is out of memory: {size:,} bytes are needed, and it has "
                f"{self.properties.memory_bytes:,} in all"
            )
        address = c_void_p()
        request = (f"allocating {size:,} bytes of memory", "hipMalloc", byref(address), size)
        try:
            self._call(*request)
        except DeviceMemoryError:
            if not self._spare:
                raise
            self.free_spare_memory()
            self._call(*request)
        return address.value or 0

    def _release(self, address: int, reusable_size: list[int]) -> None:
        if reusable_size and reusable_size[0] <= SPARE_BYTES:
            self._spare.append((reusable_size[0], address))
            self.free_spare_memory(SPARE_BLOCKS)
        else:
            self._free(address)

    def free_spare_memory(self, keep_blocks: int = 0) -> None:
        with suppress(IndexError):  # another thread emptied the list
            while len(self._spare) > keep_blocks or sum(size for size, _ in self._spare[:]) > SPARE_BYTES:
                self._free(self._spare.pop(0)[1])

    def _free(self, address: int) -> None:
        with suppress(DeviceError):  # after fork or a fault there is nothing to free, and nobody to tell
            self._call("freeing memory", "hipFree", address)

    def _give_back(self, owner: object) -> None:
        with suppress(DeviceError):
            self.synchronize()

    def write(self, memory: Memory, source: object, size: int) -> None:
        """Here and in `read`, the host's side is whatever ctypes takes for a pointer."""
        kind = CONSTANTS["hipMemcpyHostToDevice"]
        self._call("copying to memory", "hipMemcpy", memory.pointer(), source, size, kind)

    def read(self, target: object, memory: Memory, offset: int, size: int) -> None:
        """Waits for the kernels before it, and so reports their faults."""
        source, kind = memory.pointer(offset), CONSTANTS["hipMemcpyDeviceToHost"]
        self._call("running kernels or reading their result", "hipMemcpy", target, source, size, kind)

    def synchronize(self) -> None:
        self._call("running kernels", "hipStreamSynchronize", None)

    def make_stream_wait(self, stream: int) -> None:
        """Holds back another stream's later work until ours so far is done."""
        doing, event = f"ordering stream {stream:#x}", c_void_p()
        self._call(doing, "hipEventCreateWithFlags", byref(event), CONSTANTS["hipEventDisableTiming"])
        try:
            self._call(doing, "hipEventRecord", event, None)
            self._call(doing, "hipStreamWaitEvent", stream, event, 0)
        finally:
            self._call(doing, "hipEventDestroy", event)

    def launch(self, kernel: str, groups: int, problem: Problem, *arguments: Structure) -> None:
        if kernel not in self._kernels:
            found = c_void_p()
            self._call(
                f"finding {kernel}", "hipModuleGetFunction", byref(found), self._module, kernel.encode()
            )
            self._kernels[kernel] = found
        for first in range(0, groups, GROUPS_PER_LAUNCH):
            problem.first_group = first
            # Each structure's size is a multiple of 8, so none needs padding before it.
            packed = b"".join(map(bytes, (problem, *arguments)))
            buffer, size = ctypes.create_string_buffer(packed), c_size_t(len(packed))
            extra = (c_void_p * 5)(
                CONSTANTS["HIP_LAUNCH_PARAM_BUFFER_POINTER"],
                ctypes.addressof(buffer),
                CONSTANTS["HIP_LAUNCH_PARAM_BUFFER_SIZE"],
                ctypes.addressof(size),
                CONSTANTS["HIP_LAUNCH_PARAM_END"],
            )
            grid = (min(groups - first, GROUPS_PER_LAUNCH), 1, 1, GROUP_SIZE, 1, 1)
            function = self._kernels[kernel]
            self._call(f"launching {kernel}", "hipModuleLaunchKernel", function, *grid, 0, None, None, extra)
