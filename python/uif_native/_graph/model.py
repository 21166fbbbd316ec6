"""A loaded model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._backends.cpu import BACKEND
from .._backends.protocol import Backend
from .._core import runtime
from .._spec.precision import HALF, resolve_for_model
from .._spec.steps import Launch
from .._spec.types import Array
from . import border, holding, ports, texts
from .listing import PlannedStep, StepList
from .lower import lower
from .ports import Network, Port
from .simplify import simplify

_MOST_VARIANTS = 4  # Each holds all of the weights again.


@contextmanager
def own_threads(count: int) -> Iterator[None]:
    """Within it, this thread's calls use so many threads; with 0, as many as the process is set to."""
    before = runtime.exchange_own_thread_count(count)
    try:
        yield
    finally:
        runtime.exchange_own_thread_count(before)


class Model:
    """What `uif_native.load` returns. Call it with arrays; any number of threads may do so at once.

    Attributes:
        inputs, outputs: Each has a `name`, a `dtype` and a `shape`, in which a size that may vary is a name
            or None.
    """

    def __init__(
        self, network: Network, *, precision: str = "default", threads: int = 0, backend: Backend = BACKEND
    ) -> None:
        precision = resolve_for_model(precision)
        self.inputs: tuple[Port, ...] = network.inputs
        self.outputs: tuple[Port, ...] = network.outputs
        self._names = tuple(port.name for port in self.inputs)
        self._device, self._threads = backend.name, threads
        self._takes_arrays = all(map(border.is_plain, self.inputs))
        is_plain = self._takes_arrays and all(map(border.is_plain, self.outputs))
        self._converts = not is_plain or border.has_handles(network.graph)
        self._defaults: frozenset[str] = frozenset()
        if variants := network.variants:
            self._defaults = frozenset(variants.names)
            self._variant = functools.lru_cache(_MOST_VARIANTS)(
                lambda names: Model(
                    variants.taking(names), precision=precision, threads=threads, backend=backend
                )
            )
        keeps_halves = backend is not BACKEND and (
            precision == HALF or holding.multiplies_halves(network.graph)
        )
        with own_threads(threads):
            simplify(network.graph)
            self._program = backend.bind(lower(network.graph, backend, precision, keeps_halves))
            if self._takes_arrays and all(port.shape is not None for port in self.inputs):
                # Where sizes have to be guessed, only a wrong type is sure to be the model's fault.
                is_certain = all(map(ports.is_fixed, self.inputs))
                self._program.check(tuple(map(ports.zeros, self.inputs)), sizes_too=is_certain)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes inputs by position or by name. One output comes as an array, and several as a tuple."""
        if len(inputs) == len(self._names) and not named:
            results = self._run(inputs)
        else:
            model = self._for(named)
            results = model._run(model._bind(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Takes the inputs by name, and gives the outputs by name."""
        model = self._for(feeds)
        return {
            port.name: x for port, x in zip(self.outputs, model._run(model._in_order(feeds)), strict=True)
        }

    def plan(self, /, *shapes: Sequence[int] | Array, **named: Sequence[int] | Array) -> StepList:
        """The steps that a run on inputs of these shapes takes. Print it for a table.

        An input of fixed shape may be left out. Where a size or a branch depends on an input's values, pass
        that array itself: a shape stands for zeros.
        """
        fixed = {port.name: port.shape for port in self.inputs[len(shapes) :] if ports.is_fixed(port)}
        with own_threads(self._threads), texts.one_run():
            feeds = tuple(map(_example, self.inputs, self._bind(shapes, fixed | named)))
            launches = self._program.trace(feeds, rehearse=not self._converts)
        return StepList(PlannedStep(x.name, x.operator, x.algorithm, x.device) for x in _merged(launches))

    def __repr__(self) -> str:
        def listed(some: Sequence[Port]) -> str:
            return ", ".join(f"{x.name}: {x.dtype}{'' if x.shape is None else list(x.shape)}" for x in some)

        return f"<Model ({listed(self.inputs)}) -> ({listed(self.outputs)}) on {self._device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model cannot be pickled or copied: share this one, or load its source again")

    def _for(self, feeds: Mapping[str, Any]) -> Model:
        """The model to run: where an input that has a default is fed, one in which that is no weight."""
        fed = self._defaults and isinstance(feeds, Mapping) and self._defaults.intersection(feeds)
        return self._variant(fed) if fed else self

    def _bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        given = dict(zip(self._names, positional, strict=False))
        if len(positional) + len(named) != len(self._names) or {*given, *named} != {*self._names}:
            got = f"{len(positional)} by position" + (f", and {list(named)} by name" if named else "")
            raise TypeError(f"the model's inputs are {list(self._names)}, but it was given {got}")
        return self._in_order({**given, **named})

    def _in_order(self, feeds: Mapping[str, Any], argument: str = "feeds") -> tuple[Any, ...]:
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            keys = list(self._names)
            raise TypeError(f"{argument} must be a dict with the keys {keys}, not {type(feeds).__name__}")
        ordered = tuple([feeds[name] for name in self._names if name in feeds])
        if not len(feeds) == len(ordered) == len(self._names):
            absent = {port.name: None for port in self.inputs if port.container.startswith("optional")}
            if not absent.keys() <= feeds.keys():
                return self._in_order({**absent, **feeds})
            raise ValueError(f"the model's inputs are {list(self._names)}, but the feed has {list(feeds)}")
        return ordered

    def _accept(self, feeds: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(map(border.take, self.inputs, feeds))

    def _run(
        self,
        feeds: tuple[Any, ...],
        wanted: tuple[int, ...] | None = None,
        launches: list[Launch] | None = None,
    ) -> list[Array]:
        """Returns the outputs at the indices `wanted`, or all. Adds what it launched to `launches`."""
        run = self._program.try_run
        if launches is not None:
            run = functools.partial(self._program.try_traced_run, launches)
        before = runtime.exchange_own_thread_count(self._threads)  # As `own_threads`, which is slower.
        try:
            if not self._converts:
                return run(feeds, wanted) or run(self._accept(feeds), wanted) or []
            given = self.outputs if wanted is None else [self.outputs[index] for index in wanted]
            with texts.one_run():
                results = (self._takes_arrays and run(feeds, wanted)) or run(self._accept(feeds), wanted)
                return list(map(border.give, given, results or []))
        finally:
            runtime.exchange_own_thread_count(before)

    def _check(self, feeds: tuple[Array, ...]) -> None:
        """Raises what a run on arrays of these shapes would, as far as that can be told without one."""
        if self._takes_arrays:
            self._program.check(feeds, sizes_too=True)

    def _profile(self, feeds: Sequence[Any], repeats: int) -> list[Launch]:
        """Each step's median time within whole runs, after one run to warm up."""
        with own_threads(self._threads), texts.one_run():
            accepted = self._accept(feeds)
            runs = [_merged(self._program.trace(accepted, rehearse=False)) for _ in range(repeats + 1)]
        medians = (float(np.median([x.seconds for x in same])) for same in zip(*runs[1:], strict=True))
        return [launch._replace(seconds=seconds) for launch, seconds in zip(runs[0], medians, strict=True)]


def _example(port: Port, given: Any) -> Any:
    if isinstance(given, np.ndarray | np.generic) or port.container:
        return border.take(port, given)
    if not isinstance(given, tuple | list) or not all(hasattr(n, "__index__") and n >= 0 for n in given):
        raise TypeError(
            f"plan takes a shape, such as x.shape, or an array for input {port.name!r}, not {given!r}"
        )
    return border.take(port, ports.zeros(port, given))


def _merged(launches: Sequence[Launch]) -> list[Launch]:
    """An operator that takes several like launches is still one row."""
    rows: dict[tuple[int, str], Launch] = {}
    for launch in launches:
        key = launch.step, launch.algorithm
        if earlier := rows.get(key):
            launch = earlier._replace(
                flops=earlier.flops + launch.flops, seconds=earlier.seconds + launch.seconds
            )
        rows[key] = launch
    return list(rows.values())
