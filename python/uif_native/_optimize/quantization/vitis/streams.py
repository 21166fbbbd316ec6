"""Finds the tensors whose channels can be scaled together, if the layers around them make up for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ...._graph.graph import Graph, Node, Value
from ...._graph.operators.movement import pad_fill
from ...editing import readers_in
from ...products import Product
from .positions import Classes
from .region import POOLS, clamp_of


class Stream(NamedTuple):
    """Its tensors have the same channels, along their second axis. A residual network's has many makers."""

    tensors: list[Value]
    makers: list[Product]
    readers: list[Product]


def _is_gate(x: Value) -> bool:
    return x.constant is not None or (x.producer is not None and x.producer.op in ("Sigmoid", "HardSigmoid"))


def _moves_only_pixels(node: Node) -> bool:
    if node.op == "Pad":  # Negative widths might cancel others, and yet shift the channels.
        widths = node.operand(1).constant
        return pad_fill(node) == 0 and widths is not None and bool((widths >= 0).all())
    if node.op == "Resize":
        scales = node.input(2)
        if node.parameters["coordinates"] == "tf_crop_and_resize" or node.attributes.get("axes"):
            return False
        return scales is None or (scales.constant is not None and bool((scales.constant[:2] == 1).all()))
    if node.op in ("Flatten", "Reshape", "Squeeze", "Unsqueeze"):
        return all(x.shape and set(x.shape[2:]) <= {1} for x in (node.operand(0), node.outputs[0]))
    return node.op in (*POOLS, "GlobalMaxPool") and len(node.outputs) == 1


def _carried(node: Node) -> list[int]:
    """The places of the operands whose channels' factors, if they are the same, become the result's."""
    places = []
    if node.op in ("Add", "Sub"):
        places = [0, 1]
    elif node.op == "Mul":
        places = [place for place in (0, 1) if _is_gate(node.operand(1 - place))][:1]
    elif node.op in ("LeakyRelu", "PRelu") or _moves_only_pixels(node):
        places = [0]
    elif (clamp := clamp_of(node)) and clamp[0] == 0 < clamp[1]:
        places = [0]  # It is for the factors to keep clear of its top.
    result = node.outputs[0].shape or ()
    for shape in (node.operand(place).shape or () for place in places):
        if min(len(shape), len(result)) < 2 or not isinstance(shape[1], int) or shape[1] != result[1]:
            return []
        if node.op in ("Add", "Sub", "Mul") and len(shape) != len(result):
            return []
    return places


def streams_in(graph: Graph, layers: Mapping[str, Product]) -> list[Stream]:
    classes, readers = Classes(), readers_in(graph)
    carried = {node: _carried(node) for node in graph.nodes}
    for node, places in carried.items():
        classes.join([*map(node.operand, places), node.outputs[0]])
    members: dict[Hashable, list[Value]] = defaultdict(list)
    for x in dict.fromkeys([*readers, *(node.outputs[0] for node in graph.nodes)]):
        members[classes.leader(x)].append(x)

    def layer_of(node: Node | None) -> Product | None:
        layer = layers.get(node.name) if node else None
        return layer if layer and len(layer.x.shape or ()) + layer.axis == 1 else None

    def is_enclosed(x: Value) -> bool:
        """Whether nothing but layers would notice its factors."""
        return bool(x.producer and (carried[x.producer] or layer_of(x.producer))) and all(
            node
            and (
                node.op == "Shape"
                or layer_of(node)
                or all(place in carried[node] for place, each in enumerate(node.inputs) if each is x)
            )
            for node in readers[x]
        )

    return [
        Stream(
            tensors,
            list(filter(None, (layer_of(x.producer) for x in tensors))),
            list(filter(None, (layer_of(node) for x in tensors for node in readers[x]))),
        )
        for tensors in members.values()
        if all(map(is_enclosed, tensors))
    ]
