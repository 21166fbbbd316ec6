"""Keeps a model in QDQ form in 8 bits. Every rounding that the model asks for is still done."""

from __future__ import annotations

import math

import numpy as np

from ..epilogue import NO_ACTIVATION, Quantization, is_8_bit
from ..ir import Array, Graph, Node
from ..layer import Layer
from ..plan import evaluate
from .rules import argument, for_each

# Each of their outputs is one of their first input's elements, so they can work on the integers.
_SELECTING = ("MaxPool", "GlobalMaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice")
_AVERAGING = ("AveragePool", "GlobalAveragePool")


def _parameters(graph: Graph, node: Node) -> Quantization | None:
    """Those of a QuantizeLinear or DequantizeLinear node, if they are constant and for a whole tensor."""
    scale, zero_point = graph.constants.get(node.inputs[1]), graph.constants.get(node.input(2))
    if not node.input(2):
        quantizer = node if node.op == "QuantizeLinear" else graph.producer(node.inputs[0], "QuantizeLinear")
        if quantizer is not None and not quantizer.input(2):
            zero_point = np.zeros((), quantizer.attributes.get("output_dtype") or np.uint8)
    if scale is None or zero_point is None or not scale.size == zero_point.size == 1:
        return None
    usable = is_8_bit(zero_point.dtype) and 0 < scale.item() < math.inf
    return Quantization(scale.item(), zero_point.item(), zero_point.dtype) if usable else None


def _dequantized(graph: Graph, name: str) -> tuple[str, Quantization] | None:
    """The integers behind `name`, and their parameters."""
    node = graph.producer(name, "DequantizeLinear")
    quantization = node and _parameters(graph, node)
    return (node.inputs[0], quantization) if node and quantization else None


def _table(source: Quantization, activations: list[Node], target: Quantization) -> Array:
    """What each of the 256 bytes becomes."""
    integers = np.arange(256, dtype=np.uint8).view(source.dtype)
    values = (integers.astype(np.float32) - source.zero_point) * np.float32(source.scale)
    for node in activations:
        values = evaluate(node, [values])[0]
    parameters = [np.array(target.scale, np.float32), np.array(target.zero_point, target.dtype)]
    return evaluate(Node("QuantizeLinear", [], []), [values, *parameters])[0]


def _requantized(graph: Graph, name: str, target: Quantization) -> str | None:
    """`name`, quantized, if only activations separate it from other integers: they all fit in a table."""
    activations: list[Node] = []
    while (node := graph.producer(name, "Activation")) is not None:
        activations.insert(0, node)
        name = node.inputs[0]
    found = _dequantized(graph, name)
    if found is None:
        return None
    table = _table(found[1], activations, target)
    if found[1].dtype == target.dtype and table.tobytes() == bytes(range(256)):
        return found[0]
    return graph.add("Lookup", found[0], name=activations[-1].name if activations else name, table=table)


def _selects(graph: Graph, node: Node) -> bool:
    nearest = node.op in ("Resize", "Upsample") and node.attributes.get("mode", "nearest") == "nearest"
    return (
        nearest or node.op in _SELECTING or (node.op == "Pad" and argument(graph, node, 2, "value", 0) == 0)
    )


def _integer_form(graph: Graph, name: str, target: Quantization) -> str | None:
    """Adds nodes that compute `name`, quantized, straight from the integers before it."""
    direct = _requantized(graph, name, target)
    node, activation = graph.sole_producer(name), NO_ACTIVATION
    if direct is not None or node is None:
        return direct
    if node.op == "Activation" and node.attributes["activation"].kind == "clamp":
        activation = node.attributes["activation"]
        node = graph.sole_producer(node.inputs[0], "Add", "Mul")
    operands = [_dequantized(graph, source) for source in node.inputs] if node else []
    known = [operand for operand in operands if operand]
    if node is None or not operands or operands[0] is None:
        return None
    names, quantized = [source for source, _ in known], (*(parameters for _, parameters in known), target)
    if node.op in ("Add", "Mul") and len(known) == 2:
        options = {"operation": node.op.lower(), "quantized": quantized, "activation": activation}
        return graph.add("QuantizedBinary", *names, name=node.name, **options)
    if node.op in _AVERAGING:
        return graph.add(node.op, *names, name=node.name, quantized=quantized, **node.attributes)
    if node.op == "Concat" and len(known) == len(operands):
        parts = [_requantized(graph, source, target) or "" for source in node.inputs]
        return graph.add("Concat", *parts, name=node.name, **node.attributes)
    if _selects(graph, node):
        rest: list[str | Array] = [*node.inputs[1:]]
        attributes = dict(node.attributes)
        if node.op == "Pad":  # A zero is the zero point.
            rest[1:2] = [np.array(target.zero_point, target.dtype)] if rest else []
            attributes |= {} if rest else {"value": target.zero_point}
        source = _requantized(graph, node.inputs[0], target) or ""
        return graph.add(node.op, source, *rest, name=node.name, **attributes)
    return None


@for_each("QuantizeLinear", "Shape")
def stay_in_8_bits(graph: Graph, node: Node) -> None:
    """Replaces dequantize, operator, quantize by the operator on integers."""
    if node.op == "Shape":
        integers, _ = _dequantized(graph, node.inputs[0]) or (node.inputs[0], None)
        graph.rewrite(node, "Shape", integers, **node.attributes)
        return
    target = _parameters(graph, node)
    result = target and _integer_form(graph, node.inputs[0], target)
    if result:
        graph.rewrite(node, "Identity", result)


@for_each("Layer", "QuantizeLinear")
def quantize_layers(graph: Graph, node: Node) -> None:
    """Gives a layer with 8-bit weights its operands as integers, and lets any layer quantize its result."""
    if node.op == "QuantizeLinear":
        source, target = graph.sole_producer(node.inputs[0], "Layer"), _parameters(graph, node)
        if (
            source
            and target
            and not source.attributes["layer"].is_exact
            and not source.attributes["layer"].output
        ):
            source.attributes["layer"].output = target
            graph.absorb(node, source)
        return
    layer: Layer = node.attributes["layer"]
    found = _dequantized(graph, node.inputs[0])
    if found and layer.weights and layer.weights.scale is not None:
        x, layer.input = found
        residual, layer.residual = _dequantized(graph, node.input(1)) or (node.input(1), None)
        graph.rewrite(node, "Layer", x, residual, layer=layer)
