"""Spares a call on device arrays its checks and its planning, if one just like it has been made before."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .array import DeviceArray
from .device import Call, Memory, PlannedMemory, Pointer, recording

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
        self._places = [
            [
                (place, x)
                for place, x in enumerate(call.arguments)
                if isinstance(x, Pointer) and x.memory in planned
            ]
            for call in self._calls
        ]

    def run(self, arrays: Sequence[DeviceArray], out: DeviceArray | None) -> DeviceArray:
        gpu, bound = self._result._gpu, []
        real: dict[Memory | None, Memory] = {x: gpu.allocate_now(x.size) for x in self._fresh}
        real.update(zip(self._given, [x._memory for x in arrays], strict=True))
        for (kernel, groups, given), places in zip(self._calls, self._places, strict=True):
            arguments = list(given)
            for place, (memory, offset) in places:
                arguments[place] = Pointer(real[memory], offset)
            bound.append(gpu.bind(Call(kernel, groups, arguments)))
        gpu.play(bound)
        return _moved(self._result, real[self._result._memory]) if out is None else out


def repeat(seen: dict[Hashable, Any], options: Hashable, compute: Callable[..., Any], *operands: Any) -> Any:
    """`compute(*operands)`, whose last is `out`. Whatever else may change it is among the `options`."""
    arrays, out = [x for x in operands if x is not None], operands[-1]
    if any(type(x) is not DeviceArray for x in arrays) or (
        out is not None and any(map(out._overlaps, arrays[:-1]))
    ):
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
