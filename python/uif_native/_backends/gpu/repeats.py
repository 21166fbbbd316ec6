"""Spares a call on device arrays its checks and its planning, if one just like it has been made before."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from .array import DeviceArray
from .device import Bound, Call, Memory, PlannedMemory, Pointer, recording

_MOST_REMEMBERED = 256


def _moved(array: DeviceArray, memory: Memory) -> DeviceArray:
    moved = DeviceArray._over(array._gpu, memory, array._dtype, array._shape, array._steps, array._read_only)
    moved._offset = array._offset
    return moved


def _form(x: DeviceArray) -> Hashable:
    return x._gpu, x._dtype, x._shape, x._steps, x._offset, x._read_only


class _Template:
    """A call's launches, on memory that only stands for that of its operands, temporaries and result."""

    def __init__(self, compute: Callable[..., DeviceArray], arrays: Sequence[DeviceArray | None]) -> None:
        stand_ins = [None if x is None else _moved(x, PlannedMemory(0)) for x in arrays]
        with recording() as self._calls:
            self._result = compute(*stand_ins)
        self._given = [x._memory for x in stand_ins if x is not None]
        used = [x.memory for call in self._calls for x in call.arguments if isinstance(x, Pointer)]
        planned = {x for x in (*used, self._result._memory) if isinstance(x, PlannedMemory)}
        self._fresh = planned.difference(self._given)
        self._last: tuple[list[Any], list[Bound]] = [], []  # The handles of the last run, and its calls.

    def _on(self, real: Mapping[Memory | None, Memory]) -> Iterator[Call]:
        for call in self._calls:
            arguments = [
                Pointer(real[x.memory], x.offset) if isinstance(x, Pointer) and x.memory in real else x
                for x in call.arguments
            ]
            yield call._replace(arguments=arguments)

    def run(self, arrays: Sequence[DeviceArray], out: DeviceArray | None) -> DeviceArray:
        gpu = self._result._gpu
        real: dict[Memory | None, Memory] = {x: gpu.allocate_now(x.size) for x in self._fresh}
        real.update(zip(self._given, [x._memory for x in arrays], strict=True))
        handles, (last_handles, bound) = [memory.handle for memory in real.values()], self._last
        if not (bound and all(map(operator.is_, handles, last_handles))):
            bound = list(map(gpu.bind, self._on(real)))
            self._last = handles, bound
        gpu.play(bound)
        return _moved(self._result, real[self._result._memory]) if out is None else out


def repeat(seen: dict[Hashable, Any], options: Hashable, compute: Callable[..., Any], *operands: Any) -> Any:
    """`compute(*operands)`, whose last is `out`. Whatever else may change it is among the `options`."""
    arrays, out = [x for x in operands if x is not None], operands[-1]
    if set(map(type, arrays)) != {DeviceArray} or (out is not None and any(map(out._overlaps, arrays[:-1]))):
        return compute(*operands)
    key = options, *(None if x is None else _form(x) for x in operands)
    template = seen.get(key)
    if template is None:
        # The first call may raise, or send and convert what then stays, and a recording must do neither.
        result = compute(*operands)
        if len(seen) >= _MOST_REMEMBERED:
            seen.clear()
        if type(result) is DeviceArray:
            seen[key] = _Template
        return result
    if template is _Template:
        template = seen[key] = _Template(compute, operands)
    return template.run(arrays, out)
