"""Writes a network's inputs, its nodes and its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...._graph.errors import UnsupportedModelError
from ...._graph.folding import is_stored
from ...._graph.graph import Graph, Value
from ...._graph.ports import Network, Port, fits
from ...._graph.simplify import simplify
from ...._graph.sizes import Size, Sizes, Unknown, Varying
from ...._spec.narrow import held_dtype
from ...._spec.types import FLOAT32, Shape
from ...files import DEFAULT_SIGNATURE
from ..schema import File, Signature, Subgraph
from . import arithmetic, layers, movement, resizing, windows  # noqa: F401
from .draft import Held, channels_last, plain
from .serializing import serialize
from .spelling import SPELLINGS, Unwritable, at_one_sample, rebuilt, refusal
from .table import WRITERS, Writing

_IMAGE = channels_last(4)


class Exported(NamedTuple):
    data: bytes
    subgraph: Subgraph
    reordered: frozenset[int]  # The inputs and outputs that now have their channels last.
    rounded_again: int  # How many layers' 8-bit weights had to be made symmetric.
    widened: int  # How many layers' 8-bit weights had to be written as floats.


def write(network: Network, shapes: Mapping[str, Shape] = {}, keeps_layout: bool = False) -> Exported:
    """`shapes` fix the inputs' sizes. A first size that is left open stays so, if the operators allow."""
    odd = [x for x in (*network.inputs, *network.outputs) if x.container or x.dtype.kind == "O"]
    if odd:
        raise refusal([f"the {x.container or 'string'} {x.name!r} as an input or output" for x in odd])
    try:
        return _write(network, shapes, keeps_layout, Varying())
    except UnsupportedModelError:
        return _write(network, shapes, keeps_layout, 1)


def _sizes(port: Port, given: Shape | None, batch: Size) -> Sizes:
    declared = None if port.shape is None else ["?" if size is None else size for size in port.shape]
    if given is not None and not fits(port, given):
        raise ValueError(f"input {port.name!r} has the shape {declared}, which {list(given)} does not fit")
    if given is None and (port.shape is None or not all(isinstance(size, int) for size in port.shape[1:])):
        sizes = enumerate(port.shape or (1, 3, None, None))
        example = "x".join(str(size if isinstance(size, int) else 224 if axis else 1) for axis, size in sizes)
        raise ValueError(
            f"input {port.name!r} has the shape {declared}, and only its batch may stay open:"
            f" give its sizes, as in --shape {port.name}={example}"
        )
    return (
        tuple(size if isinstance(size, int) else batch for size in port.shape or ())
        if given is None
        else given
    )


def fixed_inputs(network: Network, shapes: Mapping[str, Shape]) -> tuple[Port, ...]:
    """With the given shapes, or else with a batch of one."""
    return tuple(x._replace(shape=at_one_sample(_sizes(x, shapes.get(x.name), 1))) for x in network.inputs)


def _prepared(network: Network, shapes: Mapping[str, Shape], batch: Size) -> Graph:
    def inputs() -> list[Value]:
        return [
            Value(held_dtype(x.dtype), _sizes(x, shapes.get(x.name), batch), x.name) for x in network.inputs
        ]

    sized = rebuilt(network.graph, inputs())
    simplify(sized)
    return rebuilt(sized, inputs(), SPELLINGS)


def _write(network: Network, shapes: Mapping[str, Shape], keeps_layout: bool, batch: Size) -> Exported:
    graph = _prepared(network, shapes, batch)
    draft = Writing(graph, batch)
    inputs = [_take(draft, x, keeps_layout) for x in graph.inputs]
    if problems := _write_nodes(draft, graph):
        raise refusal(problems)
    outputs: list[Held] = []
    for value in graph.outputs:
        outputs.append(_give(draft, value, keeps_layout, [x.tensor for x in (*inputs, *outputs)]))
    named = []
    for ports, tensors in ((network.inputs, inputs), (network.outputs, outputs)):
        named.append({port.name: held.tensor for port, held in zip(ports, tensors, strict=True)})
        for name, index in named[-1].items():
            draft.tensors[index] = draft.tensors[index]._replace(name=name)
    subgraph = Subgraph(draft.tensors, (*named[0].values(),), (*named[1].values(),), draft.operations)
    data = serialize(File([subgraph], {DEFAULT_SIGNATURE: Signature(0, *named)}))
    reordered = frozenset(x.tensor for x in (*inputs, *outputs) if x.order == _IMAGE)
    return Exported(data, subgraph, reordered, draft.rounded_again, draft.widened)


def _take(draft: Writing, value: Value, keeps_layout: bool) -> Held:
    is_image = value.rank == 4 and value in draft.ahead.images and not keeps_layout
    order, levels, draft.name = (
        _IMAGE if is_image else plain(value.rank),
        draft.ahead.levels.get(value),
        value.name,
    )
    try:
        given = Held(draft.tensor(value.dtype, [value.sizes[axis] for axis in order], levels), order, levels)
    except Unwritable:
        raise refusal([f"the input {value.name!r} of the type {value.dtype}"]) from None
    is_shifted = levels and value.dtype == np.uint8
    draft.held[value] = draft.write("QUANTIZE", [given.tensor], value, order, levels) if is_shifted else given
    return given


def _write_nodes(draft: Writing, graph: Graph) -> list[str]:
    """Returns all that could not be written."""
    problems: list[str] = []
    for node in graph.nodes:
        if is_stored(node.outputs[0]):  # Quantized weights are written by the layer that reads them.
            continue
        draft.name, problem = node.name, ""
        if node.op not in WRITERS or len(node.outputs) > 1:
            problem = f"the operator {node.op}" + " with more than one output" * (node.op in WRITERS)
        elif all(x.shape is not None for x in (*filter(None, node.inputs), *node.outputs)):
            try:
                draft.held[node.outputs[0]] = WRITERS[node.op](draft, node)
                continue
            except (Unwritable, Unknown) as error:
                problem = f"{node.op} {str(error) or 'with operands that only a run decides'}"
        if problem or not problems:  # What follows one problem often has no shape.
            problems.append(problem or f"{node.op} with a shape that only a run decides")
        for value in node.outputs:
            draft.held[value] = Held(0, plain(len(value.shape or ())))
    return problems


def _give(draft: Writing, value: Value, keeps_layout: bool, taken: Sequence[int]) -> Held:
    order = plain(value.rank)
    if is_stored(value):
        return draft.reshape(Held(draft.operand(value, order, None), order), value, order)
    held = draft.ordered(value, _IMAGE if draft.held[value].order == _IMAGE and not keeps_layout else order)
    if held.levels and value.dtype == np.uint8:
        return draft.write("QUANTIZE", [held.tensor], value, held.order, held.levels, dtype=value.dtype)
    held = draft.requantized(value, held, None) if value.dtype == FLOAT32 else held
    return (
        draft.reshape(held, value, held.order) if held.tensor in taken else held
    )  # Each needs its own name.
