"""A pass is a set of rules, and a rule is a pattern, a few conditions and a replacement."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .builder import Builder
from .graph import Graph, Node, Value
from .patterns import Pattern
from .registry import Function

# Takes a builder and the values that the pattern names. Returns the replacement, or None to decline.
Rule = Callable[..., "Value | None"]


class Pass:
    """Visits each node once, after those that it reads. Whatever a rule leaves unused drops out by itself."""

    def __init__(self) -> None:
        self._rules: dict[str, list[tuple[Pattern, Rule]]] = {}

    def rule(self, pattern: Pattern) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for root in pattern.roots:
                self._rules.setdefault(root, []).append((pattern, function))
            return function

        return register

    def __call__(self, graph: Graph) -> None:
        # Rules compute on weights, which may overflow as quietly as in a run.
        with np.errstate(all="ignore"):
            self._visit(graph)

    def _visit(self, graph: Graph) -> None:
        nodes, graph.nodes = graph.nodes, []
        add, rules, has_changed = Builder(graph), self._rules, False
        for node in nodes:
            if has_changed:
                node.inputs = [x and (x.replacement or x) for x in node.inputs]
            if node.kind in ("if", "loop"):
                for subgraph in node.subgraphs():
                    self._visit(subgraph)
            tried = rules.get(node.op) or rules.get(node.kind)
            if tried and node.outputs and self._rewrite(add, node):
                has_changed = True
            else:
                graph.nodes.append(node)
        graph.outputs = [value.replacement or value for value in graph.outputs]
        graph.prune()

    def _rewrite(self, add: Builder, node: Node) -> bool:
        add.name, old = node.name, node.outputs[0]
        for pattern, rule in (*self._rules.get(node.op, ()), *self._rules.get(node.kind, ())):
            for found in pattern.match(old, {}):
                new = rule(add, **found)
                if new is not None:
                    new.uses += old.uses
                    old.replacement, old.uses = new, 0
                    node.discard()
                    return True
        return False


def source_of(value: Value) -> Node:
    """The node that makes a value which an `Op` has matched."""
    assert value.producer is not None
    return value.producer
