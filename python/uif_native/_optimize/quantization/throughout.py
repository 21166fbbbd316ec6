"""Static int8 for runtimes whose operators take integers only if they also give integers, as TFLite's do."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ..._feeds.stream import Sample
from ..._graph.graph import Graph, Node, Value
from ..._graph.operators.movement import only_selects
from ..._graph.ports import Network
from ..._spec.types import FLOAT32, UINT8
from ..editing import readers_in
from ..samples import Progress
from ..spool import Spool
from .balancing import Balance, balanced
from .rounding import Grid
from .static import Static

_CLAMPS = ("Relu", "Clip")
_COMPUTING = (
    *("Add", "Sub", "Mul", "Affine", "Concat", "MatMul", "ReduceMean", "AveragePool", "GlobalAveragePool"),
    *(*_CLAMPS, "LeakyRelu", "PRelu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh"),
)
# These keep the levels that they are given, unless they blend.
_MOVING = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Pad", "Resize"),
    *("MaxPool", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth"),
)
# TFLite's kernels give only these, and any others would cost a second rounding.
_FIXED = {
    op: Grid(np.array(scale, FLOAT32), np.array(zero_point, UINT8))
    for op, scale, zero_point in (("Sigmoid", 1 / 256, 0), ("Tanh", 1 / 128, 128))
}


def _to_round(graph: Graph, chosen: Collection[str]) -> list[Node]:
    """The chosen products, and what computes on their results alone. A clamp joins the node before it."""
    readers, in_bytes, found = readers_in(graph), set[Value](), []
    for node in graph.nodes:
        operands = node.inputs[:1] if node.op in _MOVING else node.inputs
        follows = all(x in in_bytes for x in operands if x and x.constant is None)
        blends = node.op == "Resize" and not only_selects(node)
        is_layer = node.name in chosen and node.op in ("Conv", "ConvTranspose", "MatMul", "Linear")
        computes = is_layer or (follows and (blends or node.op in _COMPUTING))
        if (computes or (follows and node.op in _MOVING)) and node.outputs[0].dtype == FLOAT32:
            in_bytes.update(node.outputs)
            next_ops = [x and x.op for x in readers[node.outputs[0]]]
            if computes and not (len(next_ops) == 1 and next_ops[0] in _CLAMPS):
                found.append(node)
    return found


class Throughout(Static):
    """Every result is rounded, as well as every layer's input."""

    def __init__(self, network: Network, samples: Spool[Sample], progress: Progress, symmetric: bool) -> None:
        super().__init__(network, samples, progress, symmetric)
        even = balanced(network, self._balances)
        nodes = _to_round(even.graph, self.layers)
        histograms = self._watcher.histograms(even, [node.outputs[0] for node in nodes])
        self._results = {
            node.name: _FIXED.get(node.op) or histograms[node.outputs[0]].best_grid(symmetric=symmetric)
            for node in nodes
            if node.outputs[0] in histograms
        }

    def _can_take(self, balance: Balance) -> bool:
        """A pass of its own would come after the rounding that it is meant to help."""
        return balance.maker is not None

    def _held(self, graph: Graph, grids: Mapping[str, Grid], chosen: Collection[str]) -> dict[Value, Grid]:
        nodes = _to_round(graph, chosen)
        results = {x.outputs[0]: self._results[x.name] for x in nodes if x.name in self._results}
        inputs = {x.operand(0): grids[x.name] for x in graph.nodes if x.name in grids}
        shared = {x: grid for x, grid in inputs.items() if x in results}
        return results | shared | super()._held(graph, grids, chosen)
