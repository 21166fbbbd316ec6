"""Turns a graph, for given input shapes, into steps. All shape arithmetic happens here, not in a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .builder import Builder, Step
from .ir import Array, Graph, Node
from .memory import assign_offsets
from .registry import OPERATORS
from .tensor import Storage, Tensor, check_size


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    outputs: list[Tensor]
    offsets: dict[Storage, int]
    nbytes: int


def _title(node: Node) -> str:
    if node.op == "Activation":
        return str(node.attributes["activation"].title.capitalize())
    return str(node.attributes["layer"].geometry.op) if node.op == "Layer" else node.op


@contextmanager
def blame(node: Node, inputs: Sequence[object] = ()) -> Iterator[None]:
    """Makes an error say which node it is about."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        operands = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs if isinstance(x, Tensor))
        where = f"{_title(node)} node {node.name!r}"
        if str(error).startswith(where) or node.op == "Chain":  # Named by a pass, or by one of its layers.
            raise
        raise ValueError(f"{where}{operands and ', given '}{operands}: {error}") from error


def apply(builder: Builder, node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    operator = OPERATORS[node.op]
    builder.start(node)
    with blame(node, inputs):
        arguments = [
            x.value.tolist() if x is not None and operator.parameter(index) in operator.static else x
            for index, x in enumerate(inputs)
        ]
        results = operator.function(builder, *arguments, **node.attributes)
    return [results] if isinstance(results, Tensor) else list(results)


def evaluate(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """Runs one node now."""
    tensors = [None if array is None else Tensor.of(array) for array in inputs]
    return [result.value for result in apply(Builder(node, eager=True), node, tensors)]


def static_inputs(graph: Graph) -> set[str]:
    """The graph's inputs whose values decide a shape, and so select a plan as shapes do."""
    needed: set[str] = set()
    for node in reversed(graph.nodes()):
        operator = OPERATORS[node.op]
        feeds_a_shape = not needed.isdisjoint(node.outputs)
        for index, name in enumerate(node.inputs):
            role = operator.parameter(index)
            if name and (role in operator.static or (feeds_a_shape and role not in operator.shape_only)):
                needed.add(name)
    return needed.intersection(graph.inputs)


def make_plan(graph: Graph, inputs: Mapping[str, Tensor]) -> Plan:
    nodes = graph.nodes()
    known = {name: Tensor.of(value) for name, value in graph.constants.items()} | dict(inputs)
    builder = Builder(Node("", [], []))
    values = _trace(builder, nodes, known)
    if builder.wanted_placements:
        # Only now are the concatenations' sizes known, which their inputs need in order to lie inside them.
        builder = Builder(builder.node, placements=builder.wanted_placements)
        values = _trace(builder, nodes, known)
    outputs = [values[name] for name in graph.outputs]
    for tensor in outputs:
        check_size(tensor.shape, tensor.dtype)
    offsets, nbytes = assign_offsets(builder.steps, inputs.values(), outputs)
    check_size((nbytes,), "uint8")
    return Plan(builder.steps, outputs, offsets, nbytes)


def _trace(builder: Builder, nodes: Sequence[Node], known: Mapping[str, Tensor]) -> dict[str, Tensor]:
    values = dict(known)
    for node in nodes:
        operator = OPERATORS[node.op]
        needed = node.inputs[:1] if node.op == "If" else node.inputs
        if any(name and name not in values for name in needed):
            continue  # In a branch that is not taken.
        inputs = [values.get(name) for name in node.inputs]
        foldable = all(
            x is None or x.is_constant or operator.parameter(index) in operator.shape_only
            for index, x in enumerate(inputs)
        )
        results = apply(Builder(node, eager=True) if foldable else builder, node, inputs)
        values.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name and x)
    return values
