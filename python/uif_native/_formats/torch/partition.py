"""Replaces each run of translatable nodes in an ATen graph by one call of a `Segment`."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch import fx

from ..._graph.assembly import NamedNode, Outline
from .options import Options
from .segment import Segment
from .sizes import derive_sizes_from_inputs, fixed
from .translation import Run, find_runs

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul")


def replace_segments(module: fx.GraphModule, stored: set[fx.Node], options: Options) -> None:
    """`stored` are the inputs that are the model's own parameters and buffers."""
    derive_sizes_from_inputs(module.graph)
    # Backwards, so that a run's inputs still have the names that it was translated with.
    for run in reversed(find_runs(module.graph, stored)):
        _replace(module.graph, run, stored, options)
    module.recompile()


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


def _layers(parts: Sequence[NamedNode], fed: set[str]) -> list[NamedNode]:
    """The products whose weights do not depend on what is `fed`."""
    varying = set(fed)
    for part in parts:
        if not varying.isdisjoint(part.inputs):
            varying.update(part.outputs)
    return [part for part in parts if part.op in _PRODUCTS and part.inputs[1] not in varying]


def _names_read(parts: Sequence[NamedNode], outputs: Sequence[str]) -> set[str]:
    return {*outputs, *(name for part in parts for name in part.inputs)}


def _is_vector(node: fx.Node) -> bool:
    example = node.meta["val"]
    return example.dtype == torch.float32 and sum(fixed(size) != 1 for size in example.shape) <= 1


def _copied(nodes: Sequence[fx.Node], inputs: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> fx.Graph:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    return graph


def _replace(graph: fx.Graph, run: Run, stored: set[fx.Node], options: Options) -> None:
    # A view that is read outside is left to PyTorch, so that it still shares memory with what it views.
    nodes, inside, outputs = list(run.names), set(run.names), list[fx.Node]()
    for node in reversed(nodes):
        if not inside.issuperset(node.users):
            if _is_view(node):
                inside.remove(node)
            else:
                outputs.append(node)
    names = [str(run.names[node]) for node in outputs]
    parts = run.draft.needed(names)
    read = _names_read(parts, names)
    sources = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in run.names))
    layers = _layers(parts, {x.name for x in sources if x not in stored})
    if not layers and not any(part.op == "Attention" for part in parts):
        return  # Anything less is not worth the copies in and out.

    # The layers' weights are packed, and so are vectors, which may fold into them. Any other stored tensor is
    # read where it lies: an embedding table, or a streaming model's state, which must not cost a packing.
    matrices = [layer.inputs[1] for layer in layers]
    made_of = _names_read(run.draft.needed(matrices), matrices)
    filters = {x for x in sources if x.name in made_of}
    weights = [x for x in sources if x in filters or (x.name in read and x in stored and _is_vector(x))]
    fed = [x for x in sources if x.name in read and x not in weights]
    unread = [x for x in sources if x.name not in read]
    constants = {name: array for name, array in run.draft.constants.items() if name in read}
    original = _copied(nodes, [*fed, *weights, *unread], outputs)
    segment = Segment(Outline(parts, constants, names), original, fed, weights, outputs, options)
    end = nodes[-1].next
    with graph.inserting_before(end):
        call = graph.call_function(segment.run, (fed, weights, unread))
        for index, node in enumerate(outputs):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (call, index)))
    for node in nodes:
        if node not in inside:
            end.prepend(node)
    for node in reversed(nodes):
        if node in inside:
            graph.erase_node(node)
