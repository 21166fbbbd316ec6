"""A piece of a PyTorch graph that the runner computes, with weights packed at its first call."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import fx

from .._graph.ir import Array, Graph, Node
from .._graph.runner import Runner

_SAMPLES = 4


def _versions(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]


class _Packed:
    """A runner, and enough about the weights it was built from to tell when they have changed."""

    def __init__(self, graph: Graph, weights: Sequence[torch.Tensor], arrays: Sequence[Array]) -> None:
        self._versions = _versions(weights)
        # A write through `.data` leaves the version alone, so a few of the elements are watched too.
        self._watched = [x.ravel("K")[:: -(-x.size // _SAMPLES)] for x in arrays]
        self._seen = [view.tobytes() for view in self._watched]
        self.runner = Runner(graph)
        self.references: list[object] = []  # Weak ones, which drop this runner when a weight dies.

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return (
            _versions(weights) == self._versions and [view.tobytes() for view in self._watched] == self._seen
        )


class Segment:
    """Dynamo shares one graph among all instances of a module, so each set of weights has its own runner."""

    def __init__(
        self,
        nodes: list[Node],
        constants: dict[str, Array],
        inputs: Sequence[fx.Node],
        weights: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
    ) -> None:
        self._nodes, self._constants = nodes, constants
        self._inputs, self._weights, self._outputs = (
            [x.name for x in part] for part in (inputs, weights, outputs)
        )
        # What follows was traced against these layouts, and may view the results in ways that need them.
        self._orders = [x.meta["val"].dim_order() for x in outputs]
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def run(self, inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        key = tuple(map(id, weights))
        packed = self._packed.get(key)
        if packed is None or not packed.is_current(weights):
            packed = self._packed[key] = self._pack(weights)
            forget = functools.partial(_forget, weakref.ref(self), key)
            packed.references = [weakref.ref(weight, forget) for weight in weights]
        results = []

        def allocate(index: int, value: Array) -> Array:
            results.append(
                torch.empty_permuted(value.shape, self._orders[index], dtype=torch.float32, device="cpu")
            )
            return np.asarray(results[-1].numpy())

        packed.runner.run([x.numpy(force=True) for x in inputs], allocate=allocate)
        return results

    def _pack(self, weights: Sequence[torch.Tensor]) -> _Packed:
        arrays = [weight.numpy(force=True) for weight in weights]
        constants = self._constants | dict(zip(self._weights, arrays, strict=True))
        graph = Graph(map(replace, self._nodes), self._inputs, self._outputs, constants)
        return _Packed(graph, weights, arrays)


def _forget(reference: weakref.ref[Segment], key: tuple[int, ...], dead: object) -> None:
    segment = reference()
    if segment is not None:
        segment._packed.pop(key, None)
