"""Gives a script its memory, and plays it: one copy in, its launches, and one copy out."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, MutableMapping, Sequence

import numpy as np

from ..._spec.steps import Launch, Tensor
from ..._spec.types import UINT8, Array
from .array import DeviceArray, as_bytes
from .device import Bound, Gpu, Memory, PlannedMemory, Pointer
from .recorder import Known, Script


class Pools:
    """Lists of blocks that scripts use in turn. A block is replaced when a script needs it larger."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._blocks: dict[tuple[object, int], tuple[int, Memory]] = {}
        self.version = 0  # Calls that were bound at another may point at freed memory.

    def place(self, pool: object, slots: Sequence[Sequence[PlannedMemory]]) -> None:
        for number, (largest, *others) in enumerate(slots):
            if self._blocks.get((pool, number), (-1,))[0] < largest.size:
                self.version += 1
                self._blocks.pop((pool, number), None)
                size = largest.size + -largest.size % (1 << max(largest.size.bit_length() - 4, 0))
                self._blocks[pool, number] = size, self._gpu.allocate_now(size)
            for memory in (largest, *others):
                memory.handle = self._blocks[pool, number][1].handle


def _share(lifetimes: Mapping[PlannedMemory, tuple[int, int]]) -> list[list[PlannedMemory]]:
    """Groups of blocks that are never in use at once. The largest go first, to the first with room."""
    slots: list[list[PlannedMemory]] = []
    busy: list[int] = []  # a bit for each moment
    for memory in sorted(lifetimes, key=lambda memory: -memory.size):
        first, last = lifetimes[memory]
        moments = (2 << last) - (1 << first)
        number = next((number for number, taken in enumerate(busy) if not taken & moments), len(slots))
        if number == len(slots):
            slots.append([])
            busy.append(0)
        slots[number].append(memory)
        busy[number] |= moments
    return slots


def _end(places: Sequence[tuple[object, DeviceArray]]) -> int:
    last = places[-1][1]
    return last._offset + last.size * last.dtype.itemsize


def _within(parcel: Array, place: DeviceArray, start: int) -> Array:
    return np.ndarray(place.shape, place.dtype, parcel, place._offset - start)


class Replay:
    def __init__(self, gpu: Gpu, script: Script, kept: Iterable[Tensor], foreign: Iterable[Memory]) -> None:
        """Later stages read what is `kept`, and earlier ones have placed the `foreign` memory."""
        self._gpu, self.script = gpu, script
        self._version, self._bound = -1, list[Bound]()
        uses = [
            *((0, place._memory) for _, place in script.sent),
            *(
                (moment, x.memory)
                for moment, call in enumerate(script.calls)
                for x in call.arguments
                if isinstance(x, Pointer)
            ),
            *((len(script.calls), place._memory) for _, place in script.fetched),
        ]
        lasting = [x._memory for x in map(script.results.get, kept) if isinstance(x, DeviceArray)]
        lifetimes: dict[PlannedMemory, tuple[int, int]] = {}
        others = set(foreign)
        for moment, memory in (*uses, *((len(script.calls), memory) for memory in lasting)):
            if isinstance(memory, PlannedMemory) and memory not in others:
                lifetimes[memory] = lifetimes.get(memory, (moment,))[0], moment
        self._kept = [[x] for x in lifetimes if x in lasting]
        self._scratch = _share({x: span for x, span in lifetimes.items() if x not in lasting})

    def place(self, pools: Pools, own_pool: object) -> None:
        if self._version != pools.version:
            pools.place(None, self._scratch)
            pools.place(own_pool, self._kept)
            self._bound = list(map(self._gpu.bind, self.script.calls))
            self._version = pools.version

    def play(self, host: MutableMapping[Tensor, Array], launches: list[Launch] | None) -> None:
        """Reads its inputs from `host`, and leaves its outputs there. With `launches`, it times them."""
        self._send(host)
        start = 0
        if launches is not None:
            for launch, end in self.script.steps:
                began = time.perf_counter()
                self._gpu.play(self._bound[start:end])
                self._gpu.synchronize()
                launches.append(launch._replace(seconds=time.perf_counter() - began))
                start = end
        self._gpu.play(self._bound[start:])
        self._fetch(host)
        host.update(
            (x, result.array) for x, result in self.script.results.items() if isinstance(result, Known)
        )

    def _send(self, host: Mapping[Tensor, Array]) -> None:
        sent = [(host[x] if isinstance(x, Tensor) else x, place) for x, place in self.script.sent]
        if len(sent) == 1:
            parcel = as_bytes(np.ascontiguousarray(sent[0][0]))
        else:
            parcel = np.zeros(_end(sent) if sent else 0, UINT8)
            for array, place in sent:
                _within(parcel, place, 0)[...] = array
        if parcel.size:
            self._gpu.write(sent[0][1]._memory, parcel)

    def _fetch(self, host: MutableMapping[Tensor, Array]) -> None:
        if not (fetched := self.script.fetched):
            return
        first = fetched[0][1]
        parcel = np.empty(_end(fetched) - first._offset, UINT8)
        if parcel.size:
            self._gpu.read(parcel, first._pointer(0))
        for name, place in fetched:
            array = _within(parcel, place, first._offset)
            if isinstance(name, Tensor):
                host[name] = array
            elif array:
                raise ValueError(str(array).join(name.rsplit("{}", 1)))
