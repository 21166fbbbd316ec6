"""Dynamic quantization: the step that makes exact sums also scales them to float32, and adds the bias."""

from __future__ import annotations

import numpy as np

from ..._spec.encoding import Encoding
from ..._spec.layer import Epilogue
from ..._spec.types import FLOAT32, INT32, UINT8, Array
from ..builder import Builder
from ..folding import is_stored, stored
from ..graph import Node, Value, Work
from ..operators.host import host
from ..patterns import Named, Op, stored_value
from ..registry import operator
from ..rewriting import source_of
from .passes import MAKE_LAYERS, PREPARE

_LAYER = Op("layer", name="product", sole=True)


@operator("LowerBy128", internal=True)
def lower_by_128(x: Value) -> Work:
    """An operator, so that weights which many products share stay one array."""
    return host(lambda array: (array ^ np.uint8(128)).view(np.int8), np.dtype(np.int8), x.shape)


@PREPARE.rule(Op("MatMulInteger", Named("x"), stored_value("weights"), name="product"))
def sign_weights(add: Builder, x: Value, weights: Value, product: Value) -> Value | None:
    """The fastest kernels take int8."""
    node = source_of(product)
    zero_point = node.input(3) or Value.of(np.zeros((), UINT8))
    if not weights.dtype == zero_point.dtype == UINT8 or zero_point.constant is None:
        return None
    return add("MatMulInteger", x, add("LowerBy128", weights), node.input(2), add("LowerBy128", zero_point))


def _adds_no_axis(value: Value, layer: Node) -> bool:
    kernel = layer.parameters["geometry"].window.kernel
    fewest = len(kernel) + 2 if kernel else len(layer.outputs[0].shape or [1])
    return value.dtype == FLOAT32 and value.shape is not None and value.rank <= fewest


def _by_channel(value: Value, layer: Node) -> Array | None:
    """A stored operand as a vector, if it varies only with the layer's output channel."""
    geometry = layer.parameters["geometry"]
    if not is_stored(value) or not _adds_no_axis(value, layer):
        return None
    for back, size in enumerate(value.sizes[::-1]):
        if size != 1 and (size, back) != (geometry.out_channels, len(geometry.window.kernel)):
            return None
    return np.full(geometry.out_channels, stored(value).ravel(), FLOAT32)


def _factors(scale: Value, layer: Node) -> tuple[Value, Array] | None:
    """One number that each run gives, and one that is stored for each channel."""
    one, node = Value.of(np.ones((), FLOAT32)), scale.producer
    pairs = [(one, scale), (scale, one)]
    if node and node.op == "Mul":
        pairs[:0] = [(node.operand(0), node.operand(1)), (node.operand(1), node.operand(0))]
    for varying, fixed in pairs:
        if _adds_no_axis(varying, layer) and all(size == 1 for size in varying.sizes):
            scales = _by_channel(fixed, layer)
            if scales is not None:
                return varying, scales
    return None


@MAKE_LAYERS.rule(Op("Mul", Op("Cast", _LAYER, sole=True), Named("scale"), name="result"))
def scale_sums(add: Builder, product: Value, scale: Value, result: Value) -> Value | None:
    node = source_of(product)
    factors = _factors(scale, node) if (product.dtype, result.dtype) == (INT32, FLOAT32) else None
    if factors is None:
        return None
    layer, (varying, scales) = node.parameters["layer"], factors
    offsets = layer.encoding.zero_point
    if offsets.any() and not layer.geometry.window.kernel:
        # Weights with zero points would be widened in every run, which takes longer than a few rows do.
        centred = layer.encoding._replace(zero_point=np.zeros_like(offsets))
        sums = add.variant(node, product, layer=layer._replace(encoding=centred))
        terms = map(Value.of, (offsets, scales, np.zeros_like(scales)))
        inputs = [sums, node.inputs[0], node.input(2), varying, *terms]
        return add.step("Scale", inputs, Work("offset_sums", FLOAT32, result.shape), node.name)
    layer = layer._replace(encoding=layer.encoding._replace(scale=scales))
    inputs = [node.inputs[0], None, node.input(2), varying]
    return add.variant(node, result, inputs, layer=layer, epilogue=Epilogue(Encoding(FLOAT32)))


@MAKE_LAYERS.rule(Op("Add", _LAYER, stored_value("bias"), name="result"))
def add_bias(add: Builder, product: Value, bias: Value, result: Value) -> Value | None:
    node = source_of(product)
    epilogue = node.parameters["epilogue"]
    values = _by_channel(bias, node) if node.input(3) and epilogue.bias is None else None
    return None if values is None else add.variant(node, result, epilogue=epilogue._replace(bias=values))


@MAKE_LAYERS.rule(Op("Add", Op("offset_sums", _LAYER, name="scaled", sole=True), stored_value("bias")))
def add_bias_after_offsets(add: Builder, product: Value, scaled: Value, bias: Value) -> Value | None:
    node, values = source_of(scaled), _by_channel(bias, source_of(product))
    if values is None or stored(node.operand(6)).any():
        return None
    return add.variant(node, scaled, [*node.inputs[:6], Value.of(values)])
