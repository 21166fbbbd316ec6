"""Makes Layer nodes of products with constant weights, and folds their neighbours into them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..epilogue import is_8_bit
from ..geometry import Convolution, Dense, TransposedConvolution, convolution
from ..ir import Array, Graph, Node
from ..layer import Layer, Weights
from ..ops.movement import pad_widths
from .rules import argument, constant, either_order, for_each


def _quantized_weights(graph: Graph, name: str, output_axis: int) -> Weights | None:
    """8-bit weights with their output channels first, if they have at most one scale for each."""
    transpose = graph.producer(name, "Transpose")
    if transpose is not None and transpose.attributes.get("perm") in (None, [1, 0]) and output_axis == 1:
        name, output_axis = transpose.inputs[0], 0
    node = graph.producer(name, "DequantizeLinear")
    if node is None or not all(source in graph.constants for source in node.inputs if source):
        return None
    values, scale = graph.constants[node.inputs[0]], graph.constants[node.inputs[1]]
    zero_point = graph.constants.get(node.input(2), np.zeros((), values.dtype))
    if not is_8_bit(values.dtype) or values.ndim < 2 or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    if scale.size > 1 and node.attributes.get("axis", 1) % values.ndim != output_axis:
        return None
    values = values.swapaxes(0, output_axis)
    return Weights(values, *(np.broadcast_to(x.ravel(), len(values)) for x in (scale, zero_point)))


@for_each("Conv", "ConvTranspose", "MatMul")
def make_layers(graph: Graph, node: Node) -> None:
    dense, transposed = node.op == "MatMul", node.op == "ConvTranspose"
    weights = None if transposed else _quantized_weights(graph, node.inputs[1], int(dense))
    if weights is None:
        values = constant(graph, node.inputs[1])
        if values is None or not (values.dtype == np.float32 or is_8_bit(values.dtype)):
            return
        weights = Weights(values.T if dense else values)
    shape, bias = weights.values.shape, constant(graph, node.input(2))
    if (dense and (len(shape) != 2 or 0 in shape)) or (node.input(2) and bias is None):
        return
    geometry = Dense(shape, **node.attributes) if dense else convolution(shape, transposed, **node.attributes)
    graph.rewrite(node, "Layer", node.inputs[0], layer=Layer(geometry, weights, bias))


def _per_channel(layer: Layer, values: Array | None) -> Array | None:
    """`values` as one number for each output channel, if that is how they broadcast against the result."""
    geometry = layer.geometry
    if (
        values is None
        or values.dtype != np.float32
        or values.ndim > (geometry.rank or min(values.size - 1, 1))
    ):
        return None
    trailing = 0 if isinstance(geometry, Dense) else geometry.rank - 2
    by_channel = values.ndim > trailing and values.shape[-1 - trailing] == values.size == geometry.channels
    return np.broadcast_to(values.ravel(), geometry.channels) if by_channel or values.size == 1 else None


def _scale_and_shift(graph: Graph, node: Node, operand: str, layer: Layer) -> tuple[Array, Array] | None:
    channels = layer.geometry.channels
    if node.op == "Affine":
        scale, shift = (graph.constants.get(name) for name in node.inputs[1:])
        if scale is None or shift is None or not scale.shape == shift.shape == (channels,):
            return None
        return (scale, shift) if layer.geometry.rank else None  # Otherwise axis 1 may not be the channels.
    values = _per_channel(layer, graph.constants.get(operand))
    if values is None:
        return None
    ones, zeros = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    with np.errstate(all="ignore"):
        return {
            "Add": (ones, values),
            "Sub": (ones, -values),
            "Mul": (values, zeros),
            "Div": (1 / values, zeros),
        }[node.op]


def _scaled(layer: Layer, scale: Array) -> Weights | None:
    weights, geometry = layer.weights, layer.geometry
    assert weights is not None
    if (scale == 1).all():
        return weights
    if weights.scale is not None:
        return replace(weights, scale=weights.scale * scale) if (scale > 0).all() else None
    values = weights.values
    if isinstance(geometry, TransposedConvolution):  # (in, out / groups, *kernel)
        factors = np.repeat(scale.reshape(geometry.groups, -1), len(values) // geometry.groups, axis=0)
    else:
        factors = scale
    return Weights(values * factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim)))


@for_each("Affine", "Add", "Sub", "Mul", "Div")
def fold_scales_and_shifts(graph: Graph, node: Node) -> None:
    """Batch normalisation, a bias, or any other constant for each channel goes into the weights and bias."""
    pairs = either_order(node) if node.op in ("Add", "Mul") else [(node.inputs[0], node.inputs[1])]
    for result, operand in pairs:
        source = graph.sole_producer(result, "Layer")
        if source is None or source.attributes["layer"].is_exact:
            continue
        layer: Layer = source.attributes["layer"]
        found = _scale_and_shift(graph, node, operand, layer)
        weights = _scaled(layer, found[0]) if found and np.isfinite(found).all() else None
        if found and weights:
            layer.weights = weights
            layer.bias = found[1] if layer.bias is None else layer.bias * found[0] + found[1]
            graph.absorb(node, source)
            return


@for_each("Layer")
def fuse_padding(graph: Graph, node: Node) -> None:
    """A Pad of zeros around the spatial axes joins a convolution's own padding."""
    layer: Layer = node.attributes["layer"]
    geometry, pad = layer.geometry, graph.producer(node.inputs[0], "Pad")
    if pad is None or type(geometry) is not Convolution or geometry.window.is_same:
        return
    pads, axes = argument(graph, pad, 1, "pads"), argument(graph, pad, 3, "axes", range(geometry.rank))
    mode, value = pad.attributes.get("mode", "constant"), argument(graph, pad, 2, "value", 0)
    zeros = mode == "constant" and value == (layer.input.zero_point if layer.input else 0)
    if not zeros or pads is None or axes is None or min(pads, default=0) < 0:
        return
    widths = pad_widths(geometry.rank, pads, axes)
    if widths[:2] == [(0, 0), (0, 0)]:
        both = zip(geometry.window.pads, widths[2:], strict=True)
        window = replace(geometry.window, pads=tuple((a[0] + b[0], a[1] + b[1]) for a, b in both))
        layer.geometry = replace(geometry, window=window)
        graph.rewrite(node, "Layer", pad.inputs[0], node.input(1), layer=layer)


@for_each("Add")
def fuse_residuals(graph: Graph, node: Node) -> None:
    for result, residual in either_order(node):
        source = graph.sole_producer(result, "Layer")
        if source is None or source.input(1):
            continue
        layer: Layer = source.attributes["layer"]
        if not layer.is_exact and not layer.is_cropped:
            graph.absorb(node, source, source.inputs[0], residual)
            return


def _role_in_chain(node: Node) -> str:
    """Of a float32 2-D layer that gains little from Winograd: "depthwise", "pointwise" or "stem"."""
    layer: Layer = node.attributes["layer"]
    geometry = layer.geometry
    if (
        layer.input
        or layer.output
        or layer.is_exact
        or type(geometry) is not Convolution
        or geometry.rank != 4
    ):
        return ""
    if geometry.groups > 1:
        return "depthwise" if geometry.groups == geometry.channels == geometry.input_channels else ""
    if geometry.window.kernel == (1, 1):
        return "pointwise"
    return "stem" if geometry.input_channels <= 4 and max(geometry.window.kernel) <= 3 else ""


_CHAIN_LINKS = {("stem", "depthwise"), ("pointwise", "depthwise"), ("depthwise", "pointwise")}


@for_each("Layer")
def fuse_chains(graph: Graph, node: Node) -> None:
    """A depthwise layer takes in the cheap layer on each side of it, to run with them in strips."""
    earlier = graph.sole_producer(node.inputs[0], "Layer", "Chain")
    if earlier is None or earlier.input(1):
        return
    nodes = [*earlier.attributes.get("nodes", [earlier]), replace(node)]
    roles = [_role_in_chain(link) for link in nodes]
    if roles.count("depthwise") == 1 and (roles[-2], roles[-1]) in _CHAIN_LINKS:
        graph.rewrite(node, "Chain", earlier.inputs[0], node.input(1), nodes=nodes)


@for_each("Layer", "Chain")
def pack_layers(graph: Graph, node: Node) -> None:
    for part in node.attributes.get("nodes", [node]):
        part.attributes["layer"].pack()
