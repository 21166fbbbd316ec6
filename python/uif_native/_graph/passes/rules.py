"""What the passes share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..ir import Array, Graph, Node
from ..plan import blame, evaluate


def for_each(*ops: str) -> Callable[[Callable[[Graph, Node], None]], Callable[[Graph], None]]:
    """Makes a pass of a rule that sees each node of `ops` (or every node) after those that it reads.

    A rule matches a pattern backwards from its last node, and rewrites that node alone. Whatever is then
    unused drops out of the graph by itself.
    """

    def make_pass(rule: Callable[[Graph, Node], None]) -> Callable[[Graph], None]:
        @functools.wraps(rule)
        def run(graph: Graph) -> None:
            pending = graph.nodes()[::-1]
            while pending:  # Popped, so that an absorbed node does not keep its weights alive.
                node = pending.pop()
                if not ops or node.op in ops:
                    with blame(node):
                        rule(graph, node)

        return run

    return make_pass


def either_order(node: Node) -> list[tuple[str, str]]:
    """A commutative node's two inputs, both ways round."""
    first, second = node.inputs
    return [(first, second), (second, first)]


def constant(graph: Graph, name: str) -> Array | None:
    """A constant's value, through the dequantization that has not been folded yet."""
    node = graph.producer(name, "DequantizeLinear", "Transpose", "Reshape", "Mul")
    if node is None:
        return graph.constants.get(name)
    inputs = []
    for source in node.inputs:
        inputs.append(constant(graph, source) if source else None)
        if source and inputs[-1] is None:
            return None
    return evaluate(node, inputs)[0]


def argument(graph: Graph, node: Node, index: int, attribute: str, default: Any = None) -> Any:
    """A constant that older opsets give as an attribute and newer as an input; None if it is not constant."""
    name = node.input(index)
    if not name:
        return node.attributes.get(attribute, default)
    value = constant(graph, name)
    return (
        None if value is None else value.item() if value.size == 1 and attribute != "axes" else value.tolist()
    )
