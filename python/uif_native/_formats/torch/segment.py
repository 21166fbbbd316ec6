"""A piece of a PyTorch graph that one model computes, with weights packed at its first call."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from ..._graph.assembly import Outline, assemble
from ..._graph.builder import Builder
from ..._graph.graph import Graph
from ..._graph.model import Model
from ..._graph.ports import Network, Port, port_for, value_for
from ..._spec.types import Array
from .draft import type_of
from .options import Options
from .sizes import fixed
from .weights import Watch


class _Packed:
    def __init__(self, model: Model | str, watch: Watch) -> None:
        self.model, self.watch = model, watch  # In the place of a model, why there is none.
        self.references: list[object] = []  # Weak ones, which drop this model when a weight dies.


class Segment:
    """Dynamo shares one graph among all instances of a module, so each set of weights has its own model.

    `original` is the piece as PyTorch has it, and takes all that `run` does.
    """

    def __init__(
        self,
        outline: Outline,
        original: fx.Graph,
        inputs: Sequence[fx.Node],
        weights: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        options: Options,
    ) -> None:
        self._outline, self._original, self._options = outline, original, options
        self._weights = [x.name for x in weights]
        self._inputs = tuple(
            Port(x.name, type_of(x.meta["val"]), tuple(map(fixed, getattr(x.meta["val"], "shape", ()))))
            for x in inputs
        )
        # What follows was traced against these layouts, and may view the results in ways that need them.
        self._orders = [x.meta["val"].dim_order() for x in outputs]
        self._inverses = [np.argsort(order).tolist() for order in self._orders]
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def run(self, inputs: Sequence[Any], weights: Sequence[torch.Tensor], unread: Sequence[Any]) -> Any:
        key = tuple(map(id, weights))
        packed = self._packed.get(key)
        if packed is None or packed.watch.sees_change(weights):
            self._packed.pop(key, None)
            del packed  # The old model's memory goes first.
            packed = self._packed[key] = self._pack(weights)
            forget = functools.partial(_forget, weakref.ref(self), key)
            packed.references = [weakref.ref(weight, forget) for weight in weights]
        if isinstance(packed.model, str):
            return self._leave_to_pytorch(packed.model, *inputs, *weights, *unread)
        feeds = [
            x.numpy(force=True) if isinstance(x, torch.Tensor) else np.array(x, port.dtype)
            for x, port in zip(inputs, self._inputs, strict=True)
        ]
        try:
            results = packed.model._run(tuple(feeds))
        except ValueError as error:
            reason = str(error)
        else:
            return [torch.from_numpy(x.transpose(a)) for x, a in zip(results, self._inverses, strict=True)]
        return self._leave_to_pytorch(reason, *inputs, *weights, *unread)

    def _leave_to_pytorch(self, reason: str, *arguments: Any) -> Any:
        """As a rule the call is at fault, as with an index out of range, and PyTorch raises its own error."""
        results = self._module(*arguments)
        warnings.warn(f"uif-native left a call to PyTorch: {reason}", RuntimeWarning, stacklevel=1)
        return results

    @functools.cached_property
    def _module(self) -> fx.GraphModule:
        return fx.GraphModule({}, self._original)

    def _pack(self, weights: Sequence[torch.Tensor]) -> _Packed:
        arrays = [weight.numpy(force=True) for weight in weights]
        watch = Watch(weights, arrays, thorough=self._options.check_weights)
        try:
            return _Packed(Model(self._network(arrays), precision=self._options.precision), watch)
        except ValueError as error:
            return _Packed(str(error), watch)

    def _network(self, weights: Sequence[Array]) -> Network:
        constants = {**self._outline.constants, **dict(zip(self._weights, weights, strict=True))}
        values = {port.name: value_for(port) for port in self._inputs}
        add = Builder(Graph(values.values()))
        results = assemble(add, self._outline._replace(constants=constants), values)
        # A model's outputs are in C order, so each is given with its axes as they should lie.
        add.graph.finish(
            [add("Transpose", x, perm=list(order)) for x, order in zip(results, self._orders, strict=True)]
        )
        return Network(
            add.graph, self._inputs, tuple(map(port_for, add.graph.outputs, self._outline.outputs))
        )


def _forget(reference: weakref.ref[Segment], key: tuple[int, ...], dead: object) -> None:
    segment = reference()
    if segment is not None:
        segment._packed.pop(key, None)
