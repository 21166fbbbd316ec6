"""Makes a typed graph of nodes that refer to each other by name, as files and frameworks give them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._spec.narrow import STRING
from .._spec.types import Array
from . import holding
from .bodies import Body, DeclaredShape
from .builder import Builder
from .errors import NodeError
from .graph import Value
from .registry import OPERATORS

# A node of this name stands for a function. Its attribute `expand` takes its inputs, and gives an `Outline`.
CALL = "Call"
_WITH_BODIES = frozenset(("If", "Loop", "Scan", "BatchedScan", CALL))


class NamedNode(NamedTuple):
    """An empty name stands for an optional input or output that is left out."""

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    name: str

    def reads(self) -> Sequence[str]:
        """Its inputs, and what its subgraphs take from around them."""
        return [*self.inputs, *self.free_names()] if self.op in _WITH_BODIES else self.inputs

    def free_names(self) -> list[str]:
        return [name for x in self.attributes.values() if type(x) is Outline for name in x.free_names()]


class Outline(NamedTuple):
    """A graph by names. Its nodes may come in any order."""

    nodes: Sequence[NamedNode]
    constants: Mapping[str, Array]
    outputs: Sequence[str]
    inputs: Sequence[str] = ()  # Of a body or a function.
    shapes: Sequence[DeclaredShape] = ()  # Of a body's outputs.

    def free_names(self) -> list[str]:
        own = {"", *self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in self.nodes for name in node.reads()), *self.outputs])
        return [name for name in read if name not in own]


def assemble(add: Builder, outline: Outline, outside: Mapping[str, Value | None]) -> list[Value]:
    """Adds the nodes that the outputs need, and returns those."""
    values: dict[str, Any] = {"": None, **outside}
    values.update((name, holding.constant(array, name)) for name, array in outline.constants.items())
    for node in _in_order(outline, values.__contains__):
        add.name = node.name
        inputs = [values[x] for x in node.inputs]
        results = _call(add, node, inputs, values) if node.op == CALL else _add(add, node, inputs, values)
        if any(node.outputs[len(results) :]):
            counts = f"{len(node.outputs)} outputs, but gives at most {len(results)}"
            raise NodeError(f"{node.op} node {node.name!r} has {counts}")
        values.update(zip(node.outputs, results, strict=False))
        values[""] = None
    if missing := [name for name in outline.outputs if values.get(name) is None]:
        raise ValueError(f"the graph gives {missing[0]!r}, which is left out")
    return [values[name] for name in outline.outputs]


def _add(
    add: Builder, node: NamedNode, inputs: list[Value | None], values: Mapping[str, Value]
) -> list[Value]:
    attributes = node.attributes
    if node.op in _WITH_BODIES:
        attributes = {key: _body(x, values) if type(x) is Outline else x for key, x in attributes.items()}
    if OPERATORS[node.op].knows_narrow:
        return add.outputs_of(node.op, inputs, attributes, len(node.outputs))
    attributes, named = holding.widened(attributes) if attributes else (attributes, None)
    narrow = {x.narrow: x.name for x in inputs if x and x.narrow}
    if STRING in narrow and holding.computes_on_strings(node.op, attributes):
        raise NodeError(f"{node.op} node {node.name!r} takes numbers, but {narrow[STRING]!r} holds strings")
    results = add.outputs_of(node.op, inputs, attributes, len(node.outputs))
    if named is not None or narrow:
        holding.inherit(node.op, results, inputs, named)
    return results


def _body(outline: Outline, values: Mapping[str, Value]) -> Body:
    around = {name: values[name] for name in outline.free_names() if values[name]}
    left_out = dict.fromkeys(name for name in outline.free_names() if name not in around)
    build = functools.partial(_enter, outline, left_out)
    return Body(len(outline.inputs), len(outline.outputs), around, build, outline.shapes)


def _enter(
    outline: Outline,
    left_out: Mapping[str, None],
    add: Builder,
    inputs: Sequence[Value | None],
    around: Mapping[str, Value],
) -> list[Value]:
    name = add.name
    results = assemble(
        add, outline, {**left_out, **around, **dict(zip(outline.inputs, inputs, strict=False))}
    )
    add.name = name
    return results


def _call(
    add: Builder, node: NamedNode, inputs: list[Value | None], values: Mapping[str, Value]
) -> list[Any]:
    outline: Outline = node.attributes["expand"](inputs)
    if len(inputs) > len(outline.inputs) or any(node.outputs[len(outline.outputs) :]):
        counts = f"{len(outline.inputs)} inputs and {len(outline.outputs)} outputs"
        raise ValueError(f"node {node.name!r} has more than its function's {counts}")
    wanted = outline._replace(
        outputs=[x for x, read in zip(outline.outputs, node.outputs, strict=False) if read]
    )
    around = {name: values[name] for name in node.free_names()}
    results = iter(_enter(wanted, dict.fromkeys(outline.inputs), add, inputs, around))
    return [next(results) if read else None for read in node.outputs]


def _in_order(outline: Outline, is_given: Callable[[str], bool]) -> list[NamedNode]:
    """The nodes that the outputs need, each after those that it reads."""
    places: dict[str, int] = {}
    for place, node in enumerate(outline.nodes):
        for name in filter(None, node.outputs):
            if name in places or is_given(name):
                raise ValueError(f"the graph defines {name!r} twice")
            places[name] = place
    is_done: dict[int, bool] = {}
    order: list[NamedNode] = []

    def visit(roots: Iterable[str]) -> None:
        # Depth first, without recursion: a deep network would exhaust Python's stack.
        stack: list[str | int] = [*reversed([*roots])]
        while stack:
            item = stack.pop()
            if isinstance(item, int):
                is_done[item] = True
                order.append(outline.nodes[item])
            elif (place := places.get(item)) is None:
                if not is_given(item):
                    raise ValueError(f"the graph reads {item!r}, which nothing defines")
            elif place not in is_done:
                is_done[place] = False
                stack.append(place)
                stack += reversed(outline.nodes[place].reads())
            elif not is_done[place]:
                op = outline.nodes[place].op
                raise ValueError(f"the graph has a cycle: {item!r}, made by {op}, depends on itself")

    if "" in outline.outputs:
        raise ValueError("one of the graph's outputs has no name")
    visit(outline.outputs)
    needed = len(order)
    visit(name for name, place in places.items() if place not in is_done)  # A cycle is an error even there.
    return order[:needed]
