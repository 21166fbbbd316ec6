"""Makes subgraphs of the bodies of branches and loops, and merges the facts of a value's two sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from .builder import Builder
from .folding import is_stored
from .graph import NO_ITEMS, Graph, ItemShape, Value
from .sizes import Sizes, Varying

DeclaredShape: TypeAlias = "Sequence[int | str | None] | None"  # What a file says, which may be false.


class Body(NamedTuple):
    """Nodes that can be added to any graph, as often as is needed."""

    inputs: int
    outputs: int
    around: Mapping[str, Value]  # What it reads besides its inputs.
    # Takes a builder, the inputs, and what stands for `around` in that builder's graph. Gives the outputs.
    build: Callable[[Builder, Sequence[Value], Mapping[str, Value]], list[Value]]
    shapes: Sequence[DeclaredShape] = ()  # Of its outputs, if they are declared.


def taken_by(bodies: Iterable[Body]) -> list[Value]:
    """What must be passed in to them."""
    read = dict.fromkeys(value for body in bodies for value in body.around.values())
    return [value for value in read if not is_stored(value)]


def subgraph(add: Builder, body: Body, inputs: Sequence[Value], taken: Sequence[Value]) -> Graph:
    """Its inputs are `inputs`, and then a twin of each of `taken`."""
    twins = {value: twin(value) for value in taken}
    inside = Builder(Graph([*inputs, *twins.values()], is_conditional=True), add.name, add)
    scope = {name: twins.get(x) or _stored_inside(inside, x) for name, x in body.around.items()}
    inside.graph.finish(body.build(inside, inputs, scope))
    return inside.graph


def twin(value: Value) -> Value:
    result = value.like(value.shape)
    result.elements = value.elements
    return result


def _stored_inside(add: Builder, value: Value) -> Value:
    node = value.producer
    if node is None:
        return value
    result = add(node.op, *node.inputs, **node.attributes)
    result.narrow = value.narrow
    return result


def common_sizes(a: ItemShape, b: ItemShape) -> ItemShape:
    """None stands for a size in which they differ."""
    if a is NO_ITEMS or b is NO_ITEMS:
        return b if a is NO_ITEMS else a
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def opened(shape: ItemShape) -> Sizes | None:
    """With a new unknown for each None."""
    return None if shape is None or shape is NO_ITEMS else tuple(Varying() if n is None else n for n in shape)


def describe_type(value: Value) -> str:
    return f"{'a sequence of ' * value.is_sequence}{value.narrow or value.dtype}"


def either(a: Value, b: Value) -> Value:
    """A value with the facts that hold for both."""
    result = a.like(opened(common_sizes(a.shape, b.shape)))
    result.item_shape = common_sizes(a.item_shape, b.item_shape)
    return result
