"""Translates an ATen graph into runs of nodes that one model each can compute."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ..._spec.types import FLOAT32
from .aten import TRANSLATIONS
from .draft import TYPES, Draft, NotTranslatable, Value, is_plain, need
from .sizes import fixed


class Run:
    """ATen nodes in order, and their translation. What it reads from outside keeps its ATen name."""

    def __init__(self, from_weights: set[fx.Node]) -> None:
        self.draft = Draft()
        self.names: dict[fx.Node, str | Sequence[str]] = {}  # of each node's results
        self._from_weights = set(from_weights)  # And what the run computes from them alone.

    def take(self, node: fx.Node) -> bool:
        """Adds the node, if it can be translated."""
        if node.target is operator.getitem and node.args[0] in self.names:
            index: Any = node.args[1]
            self.names[node] = self.names[node.all_input_nodes[0]][index]
        elif node.op == "call_function" and node.target in TRANSLATIONS and not self._is_of_numbers(node):
            try:
                self.names[node] = self._translate(node)
            except NotTranslatable:
                return False
        else:
            return False
        if self._from_weights.issuperset(node.all_input_nodes):
            self._from_weights.add(node)
        return True

    def _is_of_numbers(self, node: fx.Node) -> bool:
        """Arithmetic on Python's numbers may go on in float64, so PyTorch does all of it ahead of the run."""
        sources = node.all_input_nodes
        is_scalar = not any(getattr(x.meta.get("val"), "ndim", 0) for x in (node, *sources))
        return bool(sources) and is_scalar and self.names.keys().isdisjoint(sources)

    def _translate(self, node: fx.Node) -> str | Sequence[str]:
        function, any_tensor, takes_sizes = TRANSLATIONS[node.target]

        def value_of(source: fx.Node) -> Any:
            example = source.meta.get("val")
            if isinstance(example, torch.SymInt | torch.SymFloat):
                if (size := fixed(example)) is not None:
                    return size
                need(takes_sizes)
            else:
                need(is_plain(example))
            value = Value(self.names.get(source, source.name))
            value.example, value.is_weight = example, source in self._from_weights
            need(any_tensor or not value.is_tensor or (value.dtype == FLOAT32 and value.rank))
            return value

        expected = node.meta.get("val")
        is_single = not isinstance(expected, tuple | list)
        need(not is_single or _is_result(expected))
        self.draft.node = node
        arguments, keywords = fx.map_arg((_without_empty_parts(node), node.kwargs), value_of)
        result = function(self.draft, *arguments, **keywords)
        for user in () if is_single else node.users:
            # Some results are lacking, such as the indices of a max pool.
            need(user.target is operator.getitem and user.args[1] in range(len(result)))
            need(_is_result(user.meta.get("val")))
        return result


def _is_result(example: Any) -> bool:
    return is_plain(example) and example.dtype in TYPES


def _without_empty_parts(node: fx.Node) -> tuple[Any, ...]:
    """A key-value cache starts as an empty vector, which `cat` joins to a tensor of any rank."""
    if node.target is not torch.ops.aten.cat.default:
        return node.args
    parts: Any = node.args[0]
    return [x for x in parts if 0 not in map(fixed, x.meta["val"].shape)], *node.args[1:]


def find_runs(graph: fx.Graph, stored: set[fx.Node]) -> list[Run]:
    """A node that PyTorch keeps ends a run only if it needs it. Any other is moved ahead of the run."""
    runs = [Run(stored)]
    for node in list(graph.nodes):
        run = runs[-1]
        if run.take(node) or not run.names:
            continue
        if any(source in run.names for source in node.all_input_nodes) or node.is_impure():
            runs.append(Run(stored))
        else:
            next(iter(run.names)).prepend(node)
    return [run for run in runs if run.names]
