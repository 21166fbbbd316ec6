"""A piece of a PyTorch graph that one model computes, with weights packed at its first call."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import fx

from ..._graph.assembly import NamedNode, Outline, assemble
from ..._graph.builder import Builder
from ..._graph.graph import Graph
from ..._graph.model import Model
from ..._graph.ports import Network, Port, port_for, value_for
from ..._spec.types import FLOAT32, Array

_SAMPLES = 4


def _versions(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]


class _Packed:
    """A model, and enough about the weights it was built from to tell when they have changed."""

    def __init__(self, network: Network, weights: Sequence[torch.Tensor], arrays: Sequence[Array]) -> None:
        self._versions = _versions(weights)
        # A write through `.data` leaves the version alone, so a few of the elements are watched too.
        self._watched = [x.ravel("K")[:: -(-x.size // _SAMPLES)] for x in arrays]
        self._seen = [view.tobytes() for view in self._watched]
        self.model = Model(network)
        self.references: list[object] = []  # Weak ones, which drop this model when a weight dies.

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return (
            _versions(weights) == self._versions and [view.tobytes() for view in self._watched] == self._seen
        )


class Segment:
    """Dynamo shares one graph among all instances of a module, so each set of weights has its own model."""

    def __init__(
        self,
        nodes: list[NamedNode],
        constants: dict[str, Array],
        inputs: Sequence[fx.Node],
        weights: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
    ) -> None:
        self._nodes, self._constants = nodes, constants
        self._weights, self._outputs = ([x.name for x in part] for part in (weights, outputs))
        self._inputs = tuple(
            Port(x.name, FLOAT32, tuple(n if isinstance(n, int) else None for n in x.meta["val"].shape))
            for x in inputs
        )
        # What follows was traced against these layouts, and may view the results in ways that need them.
        self._orders = [x.meta["val"].dim_order() for x in outputs]
        self._inverses = [np.argsort(order).tolist() for order in self._orders]
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def run(self, inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        key = tuple(map(id, weights))
        packed = self._packed.get(key)
        if packed is None or not packed.is_current(weights):
            packed = self._packed[key] = self._pack(weights)
            forget = functools.partial(_forget, weakref.ref(self), key)
            packed.references = [weakref.ref(weight, forget) for weight in weights]
        results = packed.model._run(tuple([x.numpy(force=True) for x in inputs]))
        return [torch.from_numpy(x.transpose(axes)) for x, axes in zip(results, self._inverses, strict=True)]

    def _pack(self, weights: Sequence[torch.Tensor]) -> _Packed:
        arrays = [weight.numpy(force=True) for weight in weights]
        constants = self._constants | dict(zip(self._weights, arrays, strict=True))
        values = {port.name: value_for(port) for port in self._inputs}
        add = Builder(Graph(values.values()))
        results = assemble(add, Outline(self._nodes, constants, self._outputs), values)
        # A model's outputs are in C order, so each is given with its axes as they should lie.
        add.graph.finish(
            [add("Transpose", x, perm=list(order)) for x, order in zip(results, self._orders, strict=True)]
        )
        outputs = tuple(map(port_for, add.graph.outputs, self._outputs))
        return _Packed(Network(add.graph, self._inputs, outputs), weights, arrays)


def _forget(reference: weakref.ref[Segment], key: tuple[int, ...], dead: object) -> None:
    segment = reference()
    if segment is not None:
        segment._packed.pop(key, None)
