"""Batch normalisation, a bias, or any other constant for each channel goes into the product before it."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32, Array
from ..builder import Builder, Input
from ..folding import is_stored, stored
from ..graph import Node, Value
from ..patterns import Op, stored_value
from ..rewriting import source_of
from ..weights import DENSE, has_stored_weights, output_axis, weights_of
from .rules import SIMPLIFY

PRODUCT = Op("Conv ConvTranspose MatMul Linear", name="product", sole=True)


def _channels(node: Node) -> int | None:
    """How many it gives, if it is a float32 product whose weights and bias can be changed."""
    weights, bias = node.operand(1), node.input(2)
    if not has_stored_weights(node) or not node.operand(0).dtype == weights.dtype == FLOAT32:
        return None
    channels = weights.sizes[1] if node.op in DENSE else node.parameters["geometry"].out_channels
    fits = bias is None or (is_stored(bias) and (bias.dtype, bias.shape) == (FLOAT32, (channels,)))
    return channels if fits and isinstance(channels, int) else None


@SIMPLIFY.rule(Op("Add Sub Mul Div", PRODUCT, stored_value("operand"), name="result"))
def fold_arithmetic(add: Builder, product: Value, operand: Value, result: Value) -> Value | None:
    node, op = source_of(product), source_of(result).op
    channels = _channels(node)
    if channels is None or operand.dtype != FLOAT32 or operand.rank > len(product.shape or [1]):
        return None
    trailing = 0 if node.op in DENSE else len(node.parameters["geometry"].window.kernel)
    padded = (1,) * (trailing + 1) + operand.sizes
    if any(size not in (1, channels if back == trailing else 1) for back, size in enumerate(padded[::-1])):
        return None
    values = np.full(channels, stored(operand).ravel(), FLOAT32)
    if op in ("Add", "Sub"):
        return _fold(add, node, None, values if op == "Add" else -values)
    return _fold(add, node, values if op == "Mul" else 1 / values, np.zeros_like(values))


@SIMPLIFY.rule(Op("Affine", PRODUCT, stored_value("scale"), stored_value("shift")))
def fold_affine(add: Builder, product: Value, scale: Value, shift: Value) -> Value | None:
    node = source_of(product)
    if not scale.shape == shift.shape == (_channels(node),) or not scale.dtype == shift.dtype == FLOAT32:
        return None
    if node.op in DENSE and len(product.shape or ()) != 2:  # Axis 1 may not be its channels.
        return None
    return _fold(add, node, stored(scale), stored(shift))


def _fold(add: Builder, node: Node, scale: Array | None, shift: Array) -> Value | None:
    x, weights, bias = map(node.input, range(3))
    if not (np.isfinite(shift).all() and (scale is None or np.isfinite(scale).all())):
        return None
    add.name = node.name
    scaled = weights if scale is None or (scale == 1).all() else _scaled(add, node, scale)
    if scaled is None:
        return None
    if bias is not None:
        shift = shift + (stored(bias) if scale is None else stored(bias) * scale)
    return add("Linear" if node.op in DENSE else node.op, x, scaled, shift, **node.attributes)


def _scaled(add: Builder, node: Node, scale: Array) -> Input:
    if node.operand(1).uses > 1:  # Each user would need a copy of its own.
        return None
    values, encoding = weights_of(node)
    if encoding.quantized:
        scales = encoding.scale * scale
        if not (np.isfinite(scales) & (scales > 0)).all():
            return None
        zero_points = encoding.zero_point.astype(values.dtype)
        return add("DequantizeLinear", values, scales, zero_points, axis=output_axis(node))
    if node.op == "ConvTranspose":  # (in, out / groups, *kernel)
        groups = node.parameters["geometry"].groups
        scale = np.repeat(scale.reshape(groups, -1), len(values) // groups, axis=0)
    trailing = 0 if node.op in DENSE else values.ndim - scale.ndim
    scaled: Array = values * scale.reshape(scale.shape + (1,) * trailing)
    # An infinite weight would make NaN of a zero in the input. Only a scale past 1 can overflow.
    return scaled if np.abs(scale).max() <= 1 or np.isfinite(scaled).all() else None
