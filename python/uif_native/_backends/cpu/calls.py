"""Layers in the form that `_core.layers` takes: five axes, with the channels last."""

from __future__ import annotations

from typing import Any

from ..._core import layers
from ..._spec.layer import Layer
from ..._spec.types import Array, Shape
from ..protocol import Packed


def in_3d(sizes: Shape, filler: int) -> Shape:
    return (filler,) * (3 - len(sizes)) + sizes


def native_view(weights: Array) -> Array:
    """A layer's (first, second, *kernel) weights as (first, depth, height, width, second)."""
    return weights.transpose(0, *range(2, weights.ndim), 1)[(slice(None),) + (None,) * (5 - weights.ndim)]


def packing_options(layer: Layer) -> tuple[Any, ...]:
    geometry = layer.geometry
    return (
        *layer.encoding.by_channel(geometry.out_channels),
        geometry.groups,
        in_3d(tuple(geometry.window.strides), 1),
        in_3d(tuple(geometry.window.dilations), 1),
        geometry.transposed,
        layer.algorithm,
        layer.single_use,
    )


def pack(layer: Layer) -> Packed:
    return layers.make_layer(native_view(layer.weights), *packing_options(layer))
