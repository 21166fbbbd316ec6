"""Runs a graph: a flat list of bound native calls for each set of input shapes."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import uif_native as uif
from uif_native._core import tensor as kernels

from .builder import Call
from .ir import Array, Graph
from .memory import ALIGNMENT
from .passes import optimize
from .plan import Plan, blame, make_plan, static_inputs
from .tensor import Tensor, channels_last_order

_PROGRAMS_KEPT = 16

# Given an output's index and its value, which the next run overwrites, returns the array to copy it into.
Allocator = Callable[[int, Array], Array]


@dataclass
class Timing:
    name: str
    op: str
    algorithm: str
    seconds: float = 0.0
    flops: int = 0


@dataclass(frozen=True)
class _Program:
    plan: Plan
    inputs: list[Array | None]  # None where the input's value is part of the plan.
    calls: list[Call]
    outputs: list[Array]

    def feed(self, feeds: Sequence[Array]) -> None:
        for feed, buffer in zip(feeds, self.inputs, strict=True):
            if buffer is not None:
                kernels.copy(feed if feed.flags.aligned else feed.copy(), buffer)()


class _Workspace:
    """One caller's memory, which the programs for all input shapes share."""

    def __init__(self) -> None:
        self.programs: dict[Hashable, _Program] = {}  # Least recently used first.
        self._memory = np.empty(0, np.uint8)

    def bind(self, plan: Plan, inputs: Sequence[Tensor]) -> _Program:
        if plan.nbytes > self._memory.size:
            self.programs.clear()
            block = np.empty(plan.nbytes + ALIGNMENT, np.uint8)
            self._memory = block[-block.ctypes.data % ALIGNMENT :]

        def array_of(tensor: Tensor) -> Array:
            if tensor.is_constant:
                return tensor.value
            start = plan.offsets[tensor.storage]
            return tensor.view_of(self._memory[start : start + tensor.storage.nbytes])

        calls = []
        for step in plan.steps:
            with blame(step.node, step.arguments):
                calls.append(step.bound(array_of))
        buffers = [None if tensor.is_constant else array_of(tensor) for tensor in inputs]
        return _Program(plan, buffers, calls, [array_of(tensor) for tensor in plan.outputs])


def _contiguous(index: int, value: Array) -> Array:
    return np.empty(value.shape, value.dtype)


class Runner:
    """Optimizes a graph, which it takes over, and runs it. Any number of threads may call it at once."""

    def __init__(self, graph: Graph) -> None:
        optimize(graph)
        self.graph = graph
        static = static_inputs(graph)
        self._is_static = [name in static for name in graph.inputs]
        # A list's pop and append are atomic, so there is no lock for a fork to catch held.
        self._idle: list[_Workspace] = []

    def run(
        self, feeds: Sequence[Array], wanted: Sequence[int] | None = None, allocate: Allocator = _contiguous
    ) -> list[Array]:
        """Returns the outputs at the indices `wanted`, or all. `feeds` follow the graph's order of inputs."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace()
        try:
            program = self._program(workspace, feeds)
            program.feed(feeds)
            for call in program.calls:
                call()
            results = []
            for index in range(len(program.outputs)) if wanted is None else wanted:
                results.append(allocate(index, program.outputs[index]))
                kernels.copy(program.outputs[index], results[-1])()
            return results
        finally:
            self._idle.append(workspace)

    def profile(self, feeds: Sequence[Array], repeats: int) -> list[Timing]:
        """Each step's median time within whole runs, after one run to warm up."""
        program = self._program(_Workspace(), feeds)
        runs = []
        for _ in range(repeats + 1):
            program.feed(feeds)
            times: list[float] = []
            for step, call in zip(program.plan.steps, program.calls, strict=True):
                start = time.perf_counter()
                result: Any = call()
                seconds = time.perf_counter() - start
                shares = result if step.parts else (1,)
                times += (seconds * share / (sum(shares) or 1) for share in shares)
            runs.append(times)
        rows = ((step.node, row) for step in program.plan.steps for row in step.rows())
        timings: dict[Hashable, Timing] = {}  # An operator that takes several like steps is still one row.
        for (node, row), median in zip(rows, np.median(runs[1:], axis=0), strict=True):
            timing = Timing(row.name, row.title, row.algorithm())
            timing = timings.setdefault((node, row.name, row.title, timing.algorithm), timing)
            timing.seconds += float(median)
            timing.flops += row.flops
        return list(timings.values())

    def check(self, feeds: Sequence[Array]) -> None:
        """Raises what a run on inputs of these shapes and types would, without reading or running them."""
        if not any(self._is_static):
            self.plan(feeds)

    def plan(self, feeds: Sequence[Array]) -> Plan:
        return make_plan(self.graph, self._inputs(feeds))

    def _inputs(self, feeds: Sequence[Array]) -> dict[str, Tensor]:
        inputs = {}
        for name, feed, static in zip(self.graph.inputs, feeds, self._is_static, strict=True):
            order = channels_last_order(feed.ndim) if name in self.graph.channels_last_inputs else None
            inputs[name] = Tensor.of(feed.copy()) if static else Tensor.dense(feed.shape, feed.dtype, order)
        return inputs

    def _program(self, workspace: _Workspace, feeds: Sequence[Array]) -> _Program:
        pairs = zip(feeds, self._is_static, strict=True)
        key = (
            uif.variant(),
            *((x.shape, x.dtype, static and x.tobytes()) for x, static in pairs),
        )
        program = workspace.programs.pop(key, None)
        if program is None:
            inputs = self._inputs(feeds)
            program = workspace.bind(make_plan(self.graph, inputs), list(inputs.values()))
            if len(workspace.programs) >= _PROGRAMS_KEPT:
                del workspace.programs[next(iter(workspace.programs))]
        workspace.programs[key] = program
        return program
