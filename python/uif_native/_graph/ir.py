"""The graph: named values, the nodes that make them, and the edits that passes need."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(eq=False)
class Node:
    """One use of an operator. An empty name stands for an optional input or output that is left out."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        self.name = self.name or next(iter(self.outputs), "")

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""


class Graph:
    """Values are counted by use, so an edit at once frees the nodes and weights that it leaves unused."""

    def __init__(
        self,
        nodes: Iterable[Node],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Array],
    ) -> None:
        """Takes over `constants`: weights leave that dictionary as they are packed."""
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.constants = constants
        self.channels_last_inputs: set[str] = set()
        self._producers: dict[str, Node] = {}
        self._serial = itertools.count()
        for node in nodes:
            for name in filter(None, node.outputs):
                if self._defines(name):
                    raise ValueError(f"the graph defines {name!r} twice")
                self._producers[name] = node
        self._sorted(list(self._producers))  # A cycle is an error even where no output needs it.
        needed = self.nodes()
        self._producers = {name: node for node in needed for name in node.outputs if name}
        self._uses = Counter(self.outputs + [name for node in needed for name in node.inputs])
        for name in [name for name in constants if not self._uses[name]]:
            del constants[name]

    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, each after those that it reads."""
        return self._sorted(self.outputs)

    def producer(self, name: str, *ops: str) -> Node | None:
        """The node that makes `name`, if it is one of `ops` (any node, without them)."""
        node = self._producers.get(name)
        return node if node is not None and (not ops or node.op in ops) else None

    def sole_producer(self, name: str, *ops: str) -> Node | None:
        """As `producer`, where `name` has a single reader, which may therefore absorb the node."""
        return self.producer(name, *ops) if self._uses[name] == 1 else None

    def add(self, op: str, *inputs: str | Array, name: str = "", **attributes: Any) -> str:
        """Adds a node and returns its output's name. Arrays among the inputs become constants."""
        node = Node(op, self._acquire(inputs), [self._new_name()], attributes, name)
        self._producers[node.outputs[0]] = node
        return node.outputs[0]

    def rewrite(self, node: Node, op: str, *inputs: str | Array, **attributes: Any) -> None:
        """Changes how `node`'s outputs are computed."""
        old_inputs = node.inputs
        node.op, node.inputs, node.attributes = op, self._acquire(inputs), attributes
        self._release(old_inputs)

    def absorb(self, node: Node, producer: Node, *inputs: str, **attributes: Any) -> None:
        """Turns `node` into `producer`, with other inputs or further attributes where they are given."""
        node.name = producer.name
        self.rewrite(node, producer.op, *(inputs or producer.inputs), **(producer.attributes | attributes))

    def replace_by_constants(self, node: Node, values: Sequence[Array]) -> None:
        for name, value in zip(node.outputs, values, strict=False):
            self._producers.pop(name, None)
            if name and self._uses[name]:
                self.constants[name] = value
        self._release(node.inputs)

    def _defines(self, name: str) -> bool:
        return name in self._producers or name in self.constants or name in self.inputs

    def _new_name(self) -> str:
        names = (f"#{serial}" for serial in self._serial)
        return next(name for name in names if not self._defines(name))

    def _acquire(self, inputs: Iterable[str | Array]) -> list[str]:
        names = []
        for value in inputs:
            name = value if isinstance(value, str) else self._new_name()
            if not isinstance(value, str):
                self.constants[name] = np.asarray(value)
            self._uses[name] += 1
            names.append(name)
        return names

    def _release(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            name = pending.pop()
            self._uses[name] -= 1
            if self._uses[name]:
                continue
            self.constants.pop(name, None)
            node = self._producers.get(name)
            if node is not None and not any(self._uses[output] for output in node.outputs if output):
                for output in node.outputs:
                    self._producers.pop(output, None)
                pending += node.inputs

    def _sorted(self, roots: Sequence[str]) -> list[Node]:
        # Depth first, without recursion: a deep network would exhaust Python's stack.
        done: dict[Node, None] = {}
        open_nodes: set[Node] = set()
        stack = [(name, False) for name in reversed(roots)]
        while stack:
            name, inputs_done = stack.pop()
            node = self._producers.get(name)
            if node is None:
                if name and not self._defines(name):
                    raise ValueError(f"the graph reads {name!r}, which nothing defines")
            elif inputs_done:
                open_nodes.remove(node)
                done[node] = None
            elif node in open_nodes:
                raise ValueError(f"the graph has a cycle: {name!r}, made by {node.op}, depends on itself")
            elif node not in done:
                open_nodes.add(node)
                stack += [(name, True), *((source, False) for source in reversed(node.inputs))]
        return list(done)
