"""Finds the nodes that compute in int8, and so the tensors that are rounded."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...._graph.graph import Graph, Node, Value
from ...._graph.operators.movement import pad_fill
from ...._spec.types import FLOAT32
from ...editing import readers_in
from ..watching import LARGEST_INPUT

POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
# Their operands and their results share one position.
ALIGNED = (
    *(*POOLS, "GlobalMaxPool", "Concat", "Pad", "Slice", "Split", "Resize", "DepthToSpace", "SpaceToDepth"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
)
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "PRelu", "HardSigmoid", "Sigmoid", "Tanh", "Gelu")
_OF_SEVERAL = ("Add", "Sub", "Mul", "Max", "Min", "Concat", "PRelu")


class Unit(NamedTuple):
    """What the device does between two roundings: a node, and perhaps an activation of its result."""

    node: Node
    activation: Node | None

    @property
    def operands(self) -> list[Value]:
        """Those in int8, but for a layer's weights and bias."""
        slopes = _data(self.activation)[1:] if self.activation else []
        return _data(self.node) + slopes

    @property
    def results(self) -> list[Value]:
        return (self.activation or self.node).outputs


def _data(node: Node) -> list[Value]:
    return list(filter(None, node.inputs if node.op in _OF_SEVERAL else node.inputs[:1]))


def clamp_of(node: Node) -> tuple[float, float] | None:
    """The bounds of a Relu, or of a Clip whose bounds are stored."""
    if node.op not in ("Relu", "Clip") or node.kind != "activation":
        return None
    _, low, high = node.parameters["activation"]
    return (0, math.inf) if node.op == "Relu" else (low, high)


def is_hard_sigmoid(node: Node | None) -> bool:
    """Whether it is the one that the device has, ReLU6(x + 3) / 6."""
    if node is None or node.op != "HardSigmoid":
        return False
    _, alpha, beta = node.parameters["activation"]
    return math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5


def _can_be_int8(node: Node) -> bool:
    if node.op not in (*ALIGNED, *_ACTIVATIONS, *_OF_SEVERAL) or (node.op == "Pad" and pad_fill(node) != 0):
        return False
    if node.op == "Resize" and node.parameters["coordinates"] == "tf_crop_and_resize":
        return False
    stored = [x.constant for x in _data(node) if x.constant is not None]
    return all(x.dtype == FLOAT32 and not x.narrow for x in (*_data(node), *node.outputs)) and all(
        np.abs(x).max(initial=0) < LARGEST_INPUT for x in stored
    )


def _fused_activation(node: Node, readers: list[Node | None]) -> Node | None:
    reader = readers[0] if len(readers) == 1 else None
    if reader is None or reader.input(0) is not node.outputs[0] or not _can_be_int8(reader):
        return None
    is_leaky = reader.op == "LeakyRelu" or (reader.op == "PRelu" and reader.operand(1).constant is not None)
    return reader if is_leaky or clamp_of(reader) in ((0, math.inf), (0, 6), (0, 1)) else None


def _leading_to(graph: Graph, layers: Collection[str]) -> set[Node]:
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.name in layers or (node in found and node.op != "Shape"):
            found.update(x.producer for x in node.inputs if x and x.producer)
    return found


def units_in(graph: Graph, layers: Collection[str], barred: Collection[str] = ()) -> list[Unit]:
    """The layers, and what lies between them and reads only int8.

    What comes before the first layers and after the last stays in float. It is little work, and it is where
    a detector joins its boxes to its scores, which no one scale can serve.
    """
    readers, inner = readers_in(graph), _leading_to(graph, layers)
    rounded = {node.operand(0) for node in graph.nodes if node.name in layers}
    units, fused = list[Unit](), set[Node | None]()
    for node in graph.nodes:
        is_layer = node.name in layers
        if not is_layer:
            if node in fused or node not in inner or node.name in barred or not _can_be_int8(node):
                continue
            if not all(x in rounded or x.constant is not None for x in _data(node)):
                continue
        takes_one = is_layer or node.op in ("Add", *POOLS)
        units.append(Unit(node, _fused_activation(node, readers[node.outputs[0]]) if takes_one else None))
        fused.add(units[-1].activation)
        rounded.update(units[-1].results)
    return units


def tensors_of(units: Collection[Unit]) -> list[Value]:
    return list(dict.fromkeys(x for unit in units for x in (*unit.operands, *unit.results)))
