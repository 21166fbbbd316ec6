"""Passes that leave fewer and simpler nodes."""

from __future__ import annotations

from ..ir import Graph, Node
from ..plan import evaluate
from ..registry import OPERATORS, Expander
from .rules import for_each


@for_each()
def _expand_once(graph: Graph, node: Node) -> None:
    operator = OPERATORS[node.op]
    if operator.expands:
        result = operator.function(Expander(graph, node.name), *node.inputs, **node.attributes)
        graph.rewrite(node, "Identity", result)


def expand(graph: Graph) -> None:
    """Replaces the operators that are defined by others."""
    while any(OPERATORS[node.op].expands for node in graph.nodes()):
        _expand_once(graph)


@for_each()
def skip_identities(graph: Graph, node: Node) -> None:
    """Leaves only the Identity nodes that name the graph's outputs, which cost nothing."""
    sources = [graph.producer(name, "Identity") for name in node.inputs]
    if any(sources):
        inputs = [
            source.inputs[0] if source else name for source, name in zip(sources, node.inputs, strict=True)
        ]
        graph.rewrite(node, node.op, *inputs, **node.attributes)


def _fold(graph: Graph, node: Node) -> None:
    if all(name in graph.constants for name in node.inputs if name):
        results = evaluate(node, [graph.constants.get(name) for name in node.inputs])
        if results:  # A closed Guard has none.
            graph.replace_by_constants(node, results)


@for_each()
def fold_constants(graph: Graph, node: Node) -> None:
    if node.op == "Layer" and node.inputs[0] in graph.constants:
        return  # Not packed yet. The plan folds it.
    _fold(graph, node)


@for_each()
def fold_constants_but_dequantization(graph: Graph, node: Node) -> None:
    """Keeps quantized weights in 8 bits, for the passes that look for them."""
    if node.op != "DequantizeLinear":
        _fold(graph, node)
