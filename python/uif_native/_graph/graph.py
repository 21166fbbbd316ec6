"""Values, the nodes that make them, and graphs of those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._spec.steps import Tensor
from .._spec.types import Array, DType
from .sizes import Size, Sizes, Unknown

MOST_NUMBERS = 64  # Enough for any shape.

# A shape; None if not even the rank is known; or a function that works it out, and may raise Unknown.
ShapeRule: TypeAlias = "Sizes | Callable[[], Sizes] | None"
# What holds for all of a sequence's items: None for a size, or for a rank, in which they may differ.
ItemShape: TypeAlias = "tuple[Size | None, ...] | None"
NO_ITEMS: ItemShape = (-1,)  # That of a sequence which is sure to be empty.


class Value(Tensor):
    """A tensor's type and symbolic shape, and its elements as far as they are known."""

    __slots__ = ("elements", "item_dtype", "item_shape", "narrow", "producer", "replacement", "uses")

    def __init__(
        self, dtype: DType, shape: Sizes | None, name: str = "", constant: Array | None = None
    ) -> None:
        self.dtype, self.shape, self.name, self.constant = dtype, shape, name, constant
        self.elements: tuple[Size | None, ...] | None = None  # of a few integers that follow from shapes
        self.container = ""
        self.item_dtype: DType | None = None  # of a map's values
        self.item_shape: ItemShape = None
        self.narrow: str | None = None  # The type that it stands for, if `dtype` only holds that.
        self.producer: Node | None = None
        self.replacement: Value | None = None
        self.uses = 0

    @staticmethod
    def of(array: Array, name: str = "") -> Value:
        return Value(array.dtype, array.shape, name, array)

    def like(self, shape: Sizes | None) -> Value:
        """A new value of the same type."""
        value = Value(self.dtype, shape, self.name)
        value.narrow, value.container, value.item_shape = self.narrow, self.container, self.item_shape
        return value

    @property
    def is_sequence(self) -> bool:
        return self.container.endswith("sequence")

    @property
    def sizes(self) -> Sizes:
        if self.shape is None:
            raise Unknown
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def numbers(self) -> tuple[Size | None, ...]:
        """The elements of a scalar or short vector of integers, with None for each that is unknown."""
        if self.elements is not None:
            return self.elements
        count = self.sizes[0] if self.sizes else 1
        if self.dtype.kind not in "iu" or self.rank > 1 or not isinstance(count, int) or count > MOST_NUMBERS:
            raise Unknown
        return (None,) * count if self.constant is None else tuple(self.constant.ravel().tolist())

    @property
    def integers(self) -> list[int]:
        if self.constant is None or self.dtype.kind not in "iu" or self.constant.size > 1 << 20:
            raise Unknown
        values: list[int] = self.constant.ravel().tolist()
        return values


class Work(NamedTuple):
    """What an operator says of one of its nodes: the step that computes it, and the facts of its results."""

    kind: str
    dtype: DType
    shape: ShapeRule
    parameters: Mapping[str, Any] = {}
    # The step's inputs, if not just the node's: each is the place of one of those, a constant, or None.
    reads: Sequence[int | Array | None] | None = None
    elements: Callable[[], Iterable[Size | None]] | None = None  # It may raise Unknown.
    further: Sequence[tuple[DType, ShapeRule]] = ()  # The outputs after the first.
    is_random: bool = False  # It gives other results in each run, so it is never folded.
    container: str = ""  # These three are the first result's, as in `Value`.
    item_shape: ItemShape = None
    narrow: str | None = None


class Node:
    """One use of an operator. None stands for an optional input that is left out."""

    __slots__ = ("attributes", "inputs", "kind", "name", "op", "outputs", "parameters", "reads")

    def __init__(
        self, op: str, inputs: list[Value | None], attributes: Mapping[str, Any], name: str, work: Work
    ) -> None:
        self.op, self.inputs, self.attributes, self.name = op, inputs, attributes, name
        self.kind, self.parameters, self.reads = work.kind, work.parameters, work.reads
        self.outputs: list[Value] = []

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int) -> Value:
        """An input that is never left out."""
        value = self.inputs[index]
        assert value is not None
        return value

    def step_inputs(self) -> list[Value | None]:
        if self.reads is None:
            return self.inputs
        return [
            self.input(item) if isinstance(item, int) else None if item is None else Value.of(item)
            for item in self.reads
        ]

    def subgraphs(self) -> list[Graph]:
        return [value for value in self.parameters.values() if type(value) is Graph]

    def discard(self) -> None:
        """Lets go of its inputs, and so of every node and weight that only it needed."""
        pending = [self]
        while pending:
            node = pending.pop()
            for value in filter(None, node.inputs):
                value.uses -= 1
                source = value.producer
                if source and not value.uses and not any(output.uses for output in source.outputs):
                    pending.append(source)
            for output in node.outputs:
                output.producer = None
            node.inputs, node.outputs, node.parameters, node.attributes = [], [], {}, {}


class Graph:
    """Nodes in an order in which they can run. A subgraph reads only its own inputs, and constants."""

    __slots__ = ("inputs", "is_conditional", "nodes", "outputs")

    def __init__(self, inputs: Iterable[Value], *, is_conditional: bool = False) -> None:
        self.inputs = list(inputs)
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.is_conditional = is_conditional  # It may never run, so a fault in it is not yet an error.

    def append(self, node: Node, outputs: list[Value]) -> None:
        for value in node.inputs:
            if value:
                value.uses += 1
        for value in outputs:
            value.producer = node
        node.outputs = list(outputs)
        self.nodes.append(node)

    def finish(self, outputs: Iterable[Value]) -> None:
        self.outputs = list(outputs)
        for value in self.outputs:
            value.uses += 1
        self.prune()

    def prune(self) -> None:
        for node in reversed(self.nodes):
            if node.outputs and not node.outputs[0].uses and not any(value.uses for value in node.outputs):
                node.discard()
        self.nodes = [node for node in self.nodes if node.outputs]
