"""Patterns of nodes, which are matched backwards from a value. A match binds values to names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from .folding import is_stored
from .graph import Value

Bindings: TypeAlias = dict[str, Value]
_COMMUTATIVE = ("Add", "Mul")


class Pattern:
    roots: Sequence[str] = ()  # The operators or kinds of step that it can end in.

    def match(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        raise NotImplementedError

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


class Named(Pattern):
    """Any value that passes the test. Where a name comes twice, it is the same value."""

    def __init__(self, name: str, test: Callable[[Value], bool] | None = None) -> None:
        self._name, self._test = name, test

    def match(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        if found.get(self._name, value) is value and (self._test is None or self._test(value)):
            yield {**found, self._name: value}


def stored_value(name: str) -> Pattern:
    return Named(name, is_stored)


class _Number(Pattern):
    def __init__(self, number: float) -> None:
        self._number = number

    def match(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        array = value.constant
        if array is None or array.size != 1 or not math.isclose(array.item(), self._number, rel_tol=1e-6):
            return
        if not array.ndim or any(len(other.shape or ()) >= array.ndim for other in found.values()):
            yield found


def about(number: float) -> Pattern:
    """A constant that is `number` to float32's precision, and adds no axis to a value named before it."""
    return _Number(number)


class Op(Pattern):
    """A node's only output. Its first inputs match `inputs`, for Add and Mul in either order.

    Args:
        ops: Operators or kinds of step, with spaces between them.
        name: For the node's output. Where it comes twice, it is the same value.
        sole: Nothing else reads it, so that the node can be absorbed.
    """

    def __init__(self, ops: str, *inputs: Pattern, name: str = "", sole: bool = False) -> None:
        self.roots, self._inputs, self._name, self._sole = ops.split(), inputs, name, sole

    def match(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        node = value.producer
        if node is None or (node.op not in self.roots and node.kind not in self.roots):
            return
        if (self._sole and value.uses != 1) or len(node.outputs) > 1 or len(node.inputs) < len(self._inputs):
            return
        if self._name:
            if found.get(self._name, value) is not value:
                return
            found = {**found, self._name: value}
        yield from self._match_inputs(node.inputs, 0, found)
        if self._inputs and node.op in _COMMUTATIVE:
            yield from self._match_inputs(node.inputs[::-1], 0, found)

    def _match_inputs(
        self, values: Sequence[Value | None], place: int, found: Bindings
    ) -> Iterator[Bindings]:
        if place == len(self._inputs):
            yield found
        elif (value := values[place]) is not None:
            for more in self._inputs[place].match(value, found):
                yield from self._match_inputs(values, place + 1, more)


class _Either(Pattern):
    def __init__(self, *options: Pattern) -> None:
        self._options = options
        self.roots = list(dict.fromkeys(root for option in options for root in option.roots))

    def match(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        for option in self._options:
            yield from option.match(value, found)


def product_of(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    """Three factors, in any order and grouping."""
    return Op("Mul", Op("Mul", a, b), c) | Op("Mul", Op("Mul", a, c), b) | Op("Mul", Op("Mul", b, c), a)


def divided(x: Pattern, divisor: float) -> Pattern:
    return Op("Div", x, about(divisor)) | Op("Mul", x, about(1 / divisor))
