"""Makes a typed graph of nodes that refer to each other by name, as files and frameworks give them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._spec.types import Array
from .builder import Builder
from .folding import is_stored
from .graph import Graph, Value


class NamedNode(NamedTuple):
    """An empty name stands for an optional input or output that is left out."""

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    name: str

    def reads(self) -> Sequence[str]:
        """Its inputs, and what its subgraphs take from around them."""
        if self.op != "If":
            return self.inputs
        return [*self.inputs, *(name for body in self.attributes.values() for name in body.free_names())]


class Outline(NamedTuple):
    """A graph by names. Its nodes may come in any order."""

    nodes: Sequence[NamedNode]
    constants: Mapping[str, Array]
    outputs: Sequence[str]

    def free_names(self) -> list[str]:
        own = {"", *self.constants, *(name for node in self.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in self.nodes for name in node.reads()), *self.outputs])
        return [name for name in read if name not in own]


def assemble(add: Builder, outline: Outline, outside: Mapping[str, Value]) -> list[Value]:
    """Adds the nodes that the outputs need, and returns those."""
    values: dict[str, Any] = {"": None, **outside}
    values.update((name, Value.of(array, name)) for name, array in outline.constants.items())
    for node in _in_order(outline, values.__contains__):
        add.name = node.name
        if node.op == "If":
            results = _add_branches(add, node, values)
        else:
            results = add.outputs_of(
                node.op, [values[x] for x in node.inputs], node.attributes, len(node.outputs)
            )
        values.update(zip(node.outputs, results, strict=False))
        values[""] = None
    return [values[name] for name in outline.outputs]


def _add_branches(add: Builder, node: NamedNode, values: Mapping[str, Value]) -> list[Value]:
    condition, bodies = values[node.inputs[0]], node.attributes
    for which, body in bodies.items():
        if len(body.outputs) != len(node.outputs):
            counts = f"{len(node.outputs)} outputs, but its {which} has {len(body.outputs)}"
            raise ValueError(f"If node {node.name!r} has {counts}")
    if condition.constant is not None and condition.constant.size == 1:
        body = bodies["then_branch" if condition.constant.item() else "else_branch"]
        return assemble(add, body, {name: values[name] for name in body.free_names()})

    read = {name: values[name] for body in bodies.values() for name in body.free_names()}
    taken = [value for value in dict.fromkeys(read.values()) if not is_stored(value)]
    branches = {}
    for which, body in bodies.items():
        inside = Builder(Graph(map(_twin, taken), is_conditional=True), node.name)
        twins = dict(zip(taken, inside.graph.inputs, strict=True))
        scope = {
            name: twins.get(read[name]) or _stored_inside(inside, read[name]) for name in body.free_names()
        }
        inside.graph.finish(assemble(inside, body, scope))
        branches[which] = inside.graph
    return add.outputs_of("If", [condition, *taken], branches, len(node.outputs))


def _twin(value: Value) -> Value:
    twin = Value(value.dtype, value.shape, value.name)
    twin.elements = value.elements
    return twin


def _stored_inside(add: Builder, value: Value) -> Value:
    node = value.producer
    return value if node is None else add(node.op, *node.inputs, **node.attributes)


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
