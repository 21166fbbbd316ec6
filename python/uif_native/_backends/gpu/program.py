"""A model on a GPU. Each stage is recorded once for each shape of its inputs, and replayed from then on."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..._spec.steps import Block, Launch, Step, Tensor
from ..._spec.types import FLOAT16, Array
from ..cpu.program import NativeProgram
from .array import DeviceArray
from .device import Gpu
from .recorder import Constants, Known, Recorder, Value
from .replay import Pools, Replay
from .stages import Stage, divide
from .weights import Weights

MOST_RECORDINGS = 64  # of each stage. The one that has gone unused for longest makes way.


class GpuProgram:
    """It takes and gives NumPy arrays, and runs what the device lacks on the CPU. Callers take turns."""

    def __init__(self, gpu: Gpu, block: Block, supports: Callable[[Step], bool]) -> None:
        self._gpu, self._block, self._stages = gpu, block, divide(block, supports)
        self._programs = {n: NativeProgram(x.block) for n, x in enumerate(self._stages) if not x.on_gpu}
        self._gate = NativeProgram(Block(block.inputs, [], []))  # It only holds the feeds to their ports.
        packed = (step.parameters["weights"] for step in block.steps if step.kind == "layer")
        halves = [x for x in packed if isinstance(x, Weights) and x.encoding.dtype == FLOAT16]
        self._precision = bool(halves), any(x.may_round for x in halves)
        self._constants, self._pools, self._lock = Constants(gpu, bool(halves)), Pools(gpu), threading.Lock()
        self._replays: list[OrderedDict[object, Replay]] = [OrderedDict() for _ in self._stages]
        # Only the device's memory is shared, so a caller need not wait for another's first or last CPU stage.
        numbers = range(len(self._stages))
        on_gpu = [number for number in numbers if self._stages[number].on_gpu]
        start, end = (on_gpu[0], on_gpu[-1] + 1) if on_gpu else (0, 0)
        self._phases: list[tuple[range, AbstractContextManager[object]]] = [
            (numbers[:start], nullcontext()),
            (numbers[start:end], self._lock),
            (numbers[end:], nullcontext()),
        ]

    def try_run(self, inputs: tuple[Any, ...], wanted: tuple[int, ...] | None) -> list[Array] | None:
        return self.try_traced_run(None, inputs, wanted)

    def try_traced_run(
        self, launches: list[Launch] | None, inputs: tuple[Any, ...], wanted: tuple[int, ...] | None
    ) -> list[Array] | None:
        if self._gate.try_run(inputs, None) is None:
            return None
        host: dict[Tensor, Any] = dict(zip(self._block.inputs, inputs, strict=True))
        resident: dict[Tensor, Known | DeviceArray] = {}
        self._gpu.check_process()  # A fork may have left the lock held.
        for numbers, guard in self._phases:
            with guard:
                for number in numbers:
                    rows: list[Launch] | None = None if launches is None else []
                    self._run_stage(number, host, resident, rows)
                    if launches is not None and rows:
                        launches += (row._replace(step=number << 32 | row.step) for row in rows)
        shared = {*self._block.inputs, *(x for x, value in resident.items() if isinstance(value, Known))}
        outputs = self._block.outputs if wanted is None else [self._block.outputs[place] for place in wanted]
        results = []
        for x in outputs:  # Each result is the caller's own.
            results.append(
                _own(x.constant) if x.constant is not None else _own(host[x]) if x in shared else host[x]
            )
            shared.add(x)
        return results

    def _run_stage(
        self,
        number: int,
        host: dict[Tensor, Any],
        resident: dict[Tensor, Known | DeviceArray],
        rows: list[Launch] | None,
    ) -> None:
        stage = self._stages[number]
        if stage.on_gpu:
            replay = self._replay(number, stage, host, resident)
            replay.place(self._pools, number)
            replay.play(host, rows)
            return
        program, feeds = self._programs[number], tuple(host[x] for x in stage.block.inputs)
        results = program.try_run(feeds, None) if rows is None else program.try_traced_run(rows, feeds, None)
        assert results is not None
        host.update(zip(stage.block.outputs, results, strict=True))

    def _replay(
        self, number: int, stage: Stage, host: dict[Tensor, Any], resident: dict[Tensor, Known | DeviceArray]
    ) -> Replay:
        inputs: list[Value] = [resident[x] if x in resident else host[x] for x in stage.block.inputs]
        key, replays = (
            tuple(x.shape if isinstance(x, np.ndarray) else x for x in inputs),
            self._replays[number],
        )
        if key not in replays:
            script = Recorder(self._gpu, self._constants, *self._precision).record(stage, inputs)
            foreign = [x._memory for x in inputs if isinstance(x, DeviceArray)]
            replays[key] = Replay(self._gpu, script, stage.for_gpu, foreign)
            if len(replays) > MOST_RECORDINGS:
                replays.popitem(last=False)
        replays.move_to_end(key)
        resident.update(replays[key].script.results)
        return replays[key]

    def _rehearse(self, inputs: tuple[Array, ...]) -> list[Launch] | None:
        """Records the first stage. It gives None if there are others, since those may depend on values."""
        if not self._stages:
            return []
        stage, host = self._stages[0], dict(zip(self._block.inputs, inputs, strict=True))
        if not stage.on_gpu:
            self._programs[0].check(tuple(host[x] for x in stage.block.inputs), sizes_too=True)
            return None
        self._gpu.check_process()
        with self._lock:
            script = self._replay(0, stage, host, {}).script
        return [launch for launch, _ in script.steps] if len(self._stages) == 1 else None

    def check(self, inputs: tuple[Array, ...], *, sizes_too: bool) -> None:
        if sizes_too:
            self._rehearse(inputs)

    def trace(self, inputs: tuple[Array, ...], *, rehearse: bool) -> list[Launch]:
        launches = self._rehearse(inputs) if rehearse else None
        if launches is None:
            self.try_traced_run(launches := [], inputs, ())
        return launches


def _own(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_own, value))
    return None if value is None else np.array(value, order="C")
