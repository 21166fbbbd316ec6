"""What a driver provides: memory, copies and launches, all in the order in which they are asked for."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from ctypes import Structure
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .errors import DeviceError, DeviceMemoryError

# Freeing may wait for the device, so a few freed blocks are kept for the next array of the same size.
SPARE_BLOCKS = 64
SPARE_BYTES = 256 * 2**20


class Memory:
    """Keeps device memory alive, whether ours or borrowed. Only its driver knows what the handle is."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        # Emptied once another library has seen the memory, since its streams may outlast its last reference.
        self.reusable_size: list[int] = []


class PlannedMemory(Memory):
    """What a recording allocates. It gets a handle only when the recording is placed."""

    def __init__(self, size: int) -> None:
        super().__init__(None)
        self.size = size


class Pointer(NamedTuple):
    memory: Memory | None = None
    offset: int = 0  # in bytes


class Product(NamedTuple):
    """All that the choice of a product's kernel may depend on."""

    family: str  # "gemm", "conv", "depthwise", or "dot" if the right-hand factor is not in blocks
    type_name: str  # of the factors; "int8" stands for either sign
    batch: int
    rows: int
    columns: int
    depth: int
    may_round: bool = False  # float16 factors may be multiplied, and summed a few at a time, in float16

    def tile_count(self, tile: tuple[int, int]) -> int:
        return self.batch * -(-self.rows // tile[0]) * -(-self.columns // tile[1])


class Kernel(NamedTuple):
    name: str
    group_size: int
    tile: tuple[int, int] = (1, 1)  # the rows and columns of a product that one work-group computes
    takes_window: bool = False
    options: str = ""  # for the compiler
    detail: str = ""  # for a plan


class Call(NamedTuple):
    kernel: Kernel
    groups: int
    arguments: Sequence[bytes | Pointer]


class Properties(NamedTuple):
    model: str
    architecture: str
    memory_bytes: int
    compute_units: int


Host: TypeAlias = Any  # Contiguous bytes, in an array of NumPy's or of ctypes'.
Bound: TypeAlias = Any  # A call as its driver makes it, with the memory's handles as they then were.

_recorded: ContextVar[list[Call] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording() -> Iterator[list[Call]]:
    """Within it, `Gpu.launch` only lists its calls and `Gpu.allocate` only plans."""
    calls: list[Call] = []
    token = _recorded.set(calls)
    try:
        yield calls
    finally:
        _recorded.reset(token)


def check_process(process: int, runtime: str) -> None:
    if os.getpid() != process:
        raise DeviceError(
            f"the GPU cannot be used after fork, because the parent process had loaded the {runtime} "
            'runtime; start workers with the "spawn" method, or use device="cpu" in them'
        )


class Gpu(ABC):
    FAMILY: ClassVar[str]
    DLPACK_TYPE: ClassVar[int]
    # Products read so many adjacent channels or filters at once, and images and weights are padded to whole
    # blocks. With 1, they read along the depth instead.
    BLOCK: ClassVar[int]
    is_gpu = True  # OpenCL also has devices that are CPUs.

    def __init__(self, index: int, properties: Properties, group_size: int) -> None:
        self.index, self.name, self.properties = index, f"{self.FAMILY}:{index}", properties
        self.group_size = group_size  # of the kernels in kernels/
        # (size, handle). Finalizers may run at any moment, so this takes single list operations and no lock.
        self._spare: list[tuple[int, Any]] = []

    @abstractmethod
    def check_process(self) -> None:
        """Raises in the child of a fork."""

    @abstractmethod
    def product_kernel(self, product: Product) -> Kernel: ...

    @abstractmethod
    def bind(self, call: Call) -> Bound: ...

    @abstractmethod
    def play(self, calls: Sequence[Bound]) -> None:
        """Does not wait for them."""

    @abstractmethod
    def write(self, memory: Memory, source: Host) -> None: ...

    @abstractmethod
    def read(self, target: Host, source: Pointer) -> None:
        """Waits for the kernels before it, and so reports their faults."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def _obtain(self, size: int) -> Any: ...

    @abstractmethod
    def _free(self, handle: Any) -> None: ...

    def distance(self, first: Memory, second: Memory) -> int | None:
        """In bytes, between the starts of two blocks. None for two that cannot overlap."""
        return 0 if first is second else None

    def export(self, pointer: Pointer, layout: Any, stream: int | None) -> object:
        """A DLPack capsule, which keeps the memory alive."""
        raise BufferError(f"an array on {self.name} cannot be shared through DLPack; use its .numpy()")

    def launch(self, kernel: Kernel, groups: int, *arguments: Structure | Pointer) -> None:
        call = Call(kernel, groups, [x if isinstance(x, Pointer) else bytes(x) for x in arguments])
        if (recorded := _recorded.get()) is None:
            self.play([self.bind(call)])
        else:
            recorded.append(call)

    def allocate(self, size: int) -> Memory:
        if _recorded.get() is None:
            return self.allocate_now(size)
        self._check_room(size)  # Listing the launches for an array that cannot exist might take for ever.
        return PlannedMemory(size)

    def allocate_now(self, size: int) -> Memory:
        self.check_process()
        size = max(size, 8)  # kernels may read the first element even of an empty array
        handle = self._take_spare(size)
        memory = Memory(self._allocate_new(size) if handle is None else handle)
        memory.reusable_size.append(size)
        weakref.finalize(memory, self._release, memory.handle, memory.reusable_size).atexit = False
        return memory

    def _take_spare(self, size: int) -> Any:
        for block in self._spare[::-1]:
            if block[0] == size:
                with suppress(ValueError):  # another thread took it
                    self._spare.remove(block)
                    return block[1]
        return None

    def _check_room(self, size: int) -> None:
        if size > self.properties.memory_bytes:
            raise DeviceMemoryError(
                f"{self.name} is out of memory: {size:,} bytes are needed, and it has "
                f"{self.properties.memory_bytes:,} in all"
            )

    def _allocate_new(self, size: int) -> Any:
        self._check_room(size)
        try:
            return self._obtain(size)
        except DeviceMemoryError:
            if not self._spare:
                raise
        self.free_spare_memory()
        return self._obtain(size)

    def _release(self, handle: Any, reusable_size: list[int]) -> None:
        if reusable_size and reusable_size[0] <= SPARE_BYTES:
            self._spare.append((reusable_size[0], handle))
            self.free_spare_memory(SPARE_BLOCKS)
        else:
            self._discard(handle)

    def free_spare_memory(self, keep_blocks: int = 0) -> None:
        with suppress(IndexError):  # another thread emptied the list
            while len(self._spare) > keep_blocks or sum(size for size, _ in self._spare[:]) > SPARE_BYTES:
                self._discard(self._spare.pop(0)[1])

    def _discard(self, handle: Any) -> None:
        with suppress(DeviceError):  # after fork or a fault there is nothing to free, and nobody to tell
            self._free(handle)
