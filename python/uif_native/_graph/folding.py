"""Computes, at load, what follows from constants alone. It uses the very steps that a run would."""

from __future__ import annotations

import math

from .._backends.cpu.program import evaluate, memory_size
from .._spec.steps import Step, Tensor
from .._spec.types import Array
from .graph import Node, Value

_ALWAYS_FOLDED = 1 << 16  # bytes


class Allowance:
    """A few bytes of a file can describe constants of any size. What is past this is left to the run."""

    def __init__(self) -> None:
        self._bytes = memory_size() // 2

    def covers(self, outputs: list[Value]) -> bool:
        """What could never be computed is covered too, so that the error comes at once."""
        size = sum(math.prod(n for n in x.shape or () if type(n) is int) * x.dtype.itemsize for x in outputs)
        return not max(self._bytes, _ALWAYS_FOLDED) < size <= memory_size()

    def spend(self, results: list[Array]) -> None:
        # A view is free, unless it is a broadcast, which packing would spell out.
        self._bytes -= sum(x.nbytes for x in results if x.flags.writeable or not all(x.strides))


def is_stored(value: Value) -> bool:
    """A constant, or a quantized one: those stay in 8 bits, for the layers that can use them so."""
    if value.constant is not None:
        return True
    node = value.producer
    return (
        node is not None
        and node.op == "DequantizeLinear"
        and all(x is None or x.constant is not None for x in node.inputs)
    )


def stored(value: Value) -> Array:
    if value.constant is not None:
        return value.constant
    assert value.producer is not None
    return compute(value.producer, [value])[0]


def compute(node: Node, outputs: list[Value]) -> list[Array]:
    """Of a node whose inputs are all stored."""
    inputs = [x if x is None or x.constant is not None else Value.of(stored(x)) for x in node.step_inputs()]
    results = [Tensor(value.dtype, value.shape) for value in outputs]
    return evaluate(Step(node.kind, inputs, results, node.parameters, node.name, node.op))
