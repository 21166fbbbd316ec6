"""Replaces each run of translatable nodes in an ATen graph by one call of a `Segment`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ..._graph.assembly import NamedNode
from ..._spec.types import Array
from .aten import TRANSLATIONS, NotTranslatable, Value
from .segment import Segment

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm"}
_WEIGHT_POSITIONS = {
    torch.ops.aten.convolution.default: 1,
    torch.ops.aten.mm.default: 1,
    torch.ops.aten.addmm.default: 2,
}


def _is_plain(value: object) -> bool:
    """A float32 tensor on the CPU, with some elements and some axes."""
    return (
        isinstance(value, torch.Tensor)
        and (value.dtype, value.device.type, value.layout) == (torch.float32, "cpu", torch.strided)
        and 1 <= value.ndim <= 6
        and all(size > 0 for size in value.shape if isinstance(size, int))
    )


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


def _alias(source: str, name: str) -> NamedNode:
    return NamedNode("Identity", [str(source)], [name], {}, name)


class _Translator:
    """Translates an ATen graph node by node, under the names that its values have there."""

    def __init__(self, weights: set[fx.Node]) -> None:
        self.from_weights = set(weights)  # And what we can compute from them alone.
        self.nodes: dict[fx.Node, list[NamedNode]] = {}
        self.constants: dict[str, Array] = {}

    def translate(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            known = node.all_input_nodes[0] in self.nodes
            made = [_alias(f"{node.args[0]}[{node.args[1]}]", node.name)] if known else None
        else:
            made = (
                self._operator(node) if node.op == "call_function" and node.target in TRANSLATIONS else None
            )
        if made is not None:
            self.nodes[node] = made
            if self.from_weights.issuperset(node.all_input_nodes):
                self.from_weights.add(node)

    def _operator(self, node: fx.Node) -> list[NamedNode] | None:
        translation, made = TRANSLATIONS[node.target], list[NamedNode]()

        def add(op: str, *inputs: str | Array, **attributes: Any) -> str:
            output = f"{node.name}.{len(made)}"
            names = [str(x) if isinstance(x, str) else f"{output}.{index}" for index, x in enumerate(inputs)]
            self.constants |= {
                name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)
            }
            made.append(NamedNode(op, names, [output], attributes, node.name))
            return output

        def value_of(source: fx.Node) -> Any:
            example = source.meta.get("val")
            if isinstance(example, torch.SymInt) and translation.takes_sizes:
                return example
            if not _is_plain(example):
                raise NotTranslatable
            value = Value(source.name)
            value.example, value.is_weight = source.meta["val"], source in self.from_weights
            return value

        try:
            arguments, keywords = fx.map_arg((node.args, node.kwargs), value_of)
            result = translation.function(add, *arguments, **keywords)
        except NotTranslatable:
            return None
        if isinstance(result, str):
            return [*made, _alias(result, node.name)] if _is_plain(node.meta["val"]) else None
        if not all(
            user.target is operator.getitem and user.args[1] in range(len(result)) for user in node.users
        ):
            return None  # Such as the indices of a max pool.
        return [
            *made,
            *(_alias(name, f"{node.name}[{index}]") for index, name in enumerate(result)),
        ]


def _describes_size(node: fx.Node) -> bool:
    """Arithmetic on the sizes of the inputs, which need not interrupt a segment."""
    sources = node.all_input_nodes
    return isinstance(node.meta.get("val"), torch.SymInt) and all(
        source.op == "placeholder" or _describes_size(source) for source in sources
    )


def _worth_packing(graph: fx.Graph, stored: set[fx.Node]) -> set[fx.Node]:
    """The layers' weights, and vectors, which may fold into them.

    Any other stored tensor is read in every call. It may be a streaming model's state, and a new state must
    not cost a packing of all the weights.
    """
    filters = set[fx.Node]()
    for node in reversed(graph.nodes):
        if node in filters:
            filters.update(node.all_input_nodes)
        elif node.target in _WEIGHT_POSITIONS:
            fx.map_arg(node.args[_WEIGHT_POSITIONS[node.target]], filters.add)

    def is_vector(value: object) -> bool:
        return isinstance(value, torch.Tensor) and sum(str(size) != "1" for size in value.shape) <= 1

    return {node for node in stored if node in filters or is_vector(node.meta.get("val"))}


def replace_segments(module: fx.GraphModule, stored: set[fx.Node]) -> None:
    """`stored` are the inputs that are the model's own parameters and buffers."""
    graph = module.graph
    weights = _worth_packing(graph, stored)
    translator = _Translator(weights)
    for node in graph.nodes:
        translator.translate(node)
    ordered = [node for node in graph.nodes if not _describes_size(node)]
    runs = [
        list(run)
        for translated, run in itertools.groupby(ordered, translator.nodes.__contains__)
        if translated
    ]
    for run in reversed(runs):  # So that a run's inputs still have the names that it was translated with.
        parts = [part for node in run for part in translator.nodes[node]]
        if any(part.op in _PRODUCTS for part in parts):  # Anything less is not worth the copies in and out.
            _replace(graph, run, parts, translator.constants, weights)
    module.recompile()


def _replace(
    graph: fx.Graph,
    run: Sequence[fx.Node],
    parts: list[NamedNode],
    constants: dict[str, Array],
    weights: set[fx.Node],
) -> None:
    # A view that is read outside is left to PyTorch, so that it still shares memory with what it views.
    inside, outputs = set(run), list[fx.Node]()
    for node in reversed(run):
        if not inside.issuperset(node.users):
            if _is_view(node):
                inside.remove(node)
            else:
                outputs.append(node)
    if not outputs:
        return
    read = {name for part in parts for name in part.inputs}
    sources = dict.fromkeys(source for node in run for source in node.all_input_nodes)
    inputs = [source for source in sources if source.name in read and source not in set(run)]
    fed, fixed = [x for x in inputs if x not in weights], [x for x in inputs if x in weights]
    segment = Segment(parts, constants, fed, fixed, outputs)
    end = run[-1].next
    with graph.inserting_before(end):
        call = graph.call_function(segment.run, (fed, fixed))
        for index, node in enumerate(outputs):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (call, index)))
    for node in run:
        if node not in inside:
            end.prepend(node)
    for node in reversed(run):
        if node in inside:
            graph.erase_node(node)
