"""Keeps a model in QDQ form in 8 bits. Every rounding that the model asks for is still done."""

from __future__ import annotations

import math

import numpy as np

from ..._spec.activation import NO_ACTIVATION
from ..._spec.encoding import Encoding
from ..._spec.types import FLOAT32, UINT8, Array, is_8bit
from ..builder import Builder
from ..graph import Node, Value, Work
from ..operators.movement import only_selects, pad_fill
from ..patterns import Named, Op
from ..rewriting import source_of
from .passes import PREPARE

# Each of their outputs is one of their first input's elements, so they can work on the integers.
_SELECTING = ("MaxPool", "GlobalMaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice")


def encoding_of(node: Node) -> Encoding | None:
    """That of a QuantizeLinear or DequantizeLinear node, if it is constant and for a whole 8-bit tensor."""
    dtype = (node.outputs[0] if node.op == "QuantizeLinear" else node.operand(0)).dtype
    scale, given = node.operand(1).constant, node.input(2)
    zero_point = given.constant if given else np.zeros((), dtype)
    if scale is None or zero_point is None or not scale.size == zero_point.size == 1:
        return None
    is_usable = is_8bit(dtype) and zero_point.dtype == dtype and 0 < scale.item() < math.inf
    return (
        Encoding(dtype, float(scale.item()), zero_point.item())
        if is_usable and scale.dtype == FLOAT32
        else None
    )


def dequantized(value: Value) -> tuple[Value, Encoding] | None:
    """The integers behind a value, and their encoding."""
    node = value.producer
    encoding = encoding_of(node) if node and node.op == "DequantizeLinear" else None
    return (node.operand(0), encoding) if node and encoding else None


def _table(add: Builder, source: Encoding, functions: list[Node], target: Encoding) -> Array:
    """What each of the 256 bytes becomes."""
    integers = np.arange(256, dtype=UINT8).view(source.dtype)
    values = Value.of((integers.astype(FLOAT32) - source.zero_point) * np.float32(source.scale))
    for node in functions:
        values = add.variant(node, values, [values])
    table = add(
        "QuantizeLinear", values, np.array(target.scale, FLOAT32), np.array(target.zero_point, target.dtype)
    )
    assert table.constant is not None
    return table.constant


def _requantized(add: Builder, value: Value, target: Encoding) -> Value | None:
    """The value, quantized, if only activations separate it from other integers: they all fit in a table."""
    functions: list[Node] = []
    while (node := value.producer) and (node.kind in ("activation", "formula") or node.op == "Sqrt"):
        functions.append(node)
        value = node.operand(0)
    found = dequantized(value)
    if found is None:
        return None
    integers, source = found
    if source == target and not functions:
        return integers
    table = _table(add, source, functions[::-1], target)
    if source.dtype == target.dtype and table.tobytes() == bytes(range(256)):
        return integers
    work = Work("look_up", target.dtype, integers.shape, {"table": table})
    return add.step("Lookup", [integers], work, functions[0].name if functions else value.name)


def _like(value: Value, target: Encoding) -> Value:
    return Value(target.dtype, value.shape)


def _arithmetic(add: Builder, value: Value, target: Encoding) -> Value | None:
    node, activation = source_of(value), NO_ACTIVATION
    if node.kind == "activation" and node.parameters["activation"].kind == "clamp":
        activation, inner = node.parameters["activation"], node.operand(0)
        if inner.uses > 1 or inner.producer is None:
            return None
        node = inner.producer
    a, b = map(dequantized, filter(None, node.inputs)) if node.op in ("Add", "Mul") else (None, None)
    if a is None or b is None:
        return None
    parameters = {**node.parameters, "a": a[1], "b": b[1], "result": target, "activation": activation}
    work = Work("quantized_arithmetic", target.dtype, value.shape, parameters)
    return add.step(f"Quantized{node.op}", [a[0], b[0]], work, node.name)


def _moved(add: Builder, value: Value, target: Encoding) -> Value | None:
    """For operators that only select or average the values of dequantized inputs."""
    node = source_of(value)
    first = dequantized(node.operand(0))
    if first is None:
        return None
    if node.op in ("AveragePool", "GlobalAveragePool"):
        window = node.parameters if node.kind == "pool" else {"average": True}
        work = Work("pool", target.dtype, value.shape, {**window, "input": first[1], "result": target})
        return add.step(node.op, [first[0]], work, node.name)
    if node.op == "Concat" and all(map(dequantized, filter(None, node.inputs))):
        parts = [_requantized(add, part, target) for part in filter(None, node.inputs)]
        return add.variant(node, _like(value, target), parts)
    rest = node.inputs[1:]
    if node.op == "Pad":
        if pad_fill(node) != 0:
            return None
        rest = [rest[0], Value.of(np.array(target.zero_point, target.dtype)), node.input(3)]  # its zero
    elif node.op not in _SELECTING and (node.op != "Resize" or not only_selects(node)):
        return None
    return add.variant(node, _like(value, target), [_requantized(add, node.operand(0), target), *rest])


@PREPARE.rule(Op("QuantizeLinear", Named("x"), name="result"))
def stay_in_8_bits(add: Builder, x: Value, result: Value) -> Value | None:
    """Replaces dequantize, operator, quantize by the operator on integers."""
    target = encoding_of(source_of(result))
    if target is None or x.producer is None:
        return None
    direct = _requantized(add, x, target)
    if direct or x.uses > 1 or len(x.producer.outputs) > 1:
        return direct
    return _arithmetic(add, x, target) or _moved(add, x, target)


@PREPARE.rule(Op("Gather", Op("DequantizeLinear", name="table"), Named("indices"), name="result"))
def gather_integers(add: Builder, table: Value, indices: Value, result: Value) -> Value | None:
    """A table of embeddings stays a quarter of the size."""
    found = dequantized(table)
    if found is None:
        return None
    rows = add.variant(source_of(result), _like(result, found[1]), [found[0], indices])
    return add("DequantizeLinear", rows, *source_of(table).inputs[1:])


@PREPARE.rule(Op("Shape", Op("DequantizeLinear", Named("integers")), name="result"))
def measure_integers(add: Builder, integers: Value, result: Value) -> Value:
    return add.variant(source_of(result), result, [integers])
