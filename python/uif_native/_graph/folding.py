"""Computes, at load, what follows from constants alone. It uses the very steps that a run would."""

from __future__ import annotations

from .._backends.cpu.program import evaluate
from .._spec.steps import Step, Tensor
from .._spec.types import Array
from .graph import Node, Value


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
