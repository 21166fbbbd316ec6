"""Reads the stored weights of a product, in 8 bits where the model keeps them so."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._spec.encoding import Encoding
from .._spec.types import FLOAT32, INT32, Array, is_8bit
from .folding import is_stored, stored
from .graph import Node, Value

DENSE = ("MatMul", "Linear", "MatMulInteger")
_BLOCK_SIZES = [1 << power for power in range(4, 17)]


class Weights(NamedTuple):
    values: Array
    encoding: Encoding  # If it is quantized, it has a scale and a zero point for each output channel.


def output_axis(node: Node) -> int:
    return 0 if node.op in ("Conv", "ConvInteger") else 1


def is_in_blocks(weights: Value) -> bool:
    """Whether it is a stored matrix of small integers, whose columns are in blocks that the kernels take."""
    node = weights.producer
    if node is None or not is_stored(weights) or weights.rank != 2 or 0 in weights.sizes:
        return False
    integers, scales, zero_points = node.operand(0), node.operand(1), node.input(2)
    (depth, columns), size = weights.sizes, node.attributes.get("block_size", 0)
    if size not in _BLOCK_SIZES or node.attributes["axis"] not in (0, -2) or not is_8bit(integers.dtype):
        return False
    fits = zero_points is None or (zero_points.dtype, zero_points.shape) == (integers.dtype, scales.shape)
    return fits and (scales.dtype, scales.shape) == (FLOAT32, ((depth + size - 1) // size, columns))


def has_stored_weights(node: Node) -> bool:
    """Of a kind that a layer takes."""
    weights = node.operand(1)
    if node.op == "MatMul" and is_in_blocks(weights):
        return False
    if not is_stored(weights) or not (weights.dtype == FLOAT32 or is_8bit(weights.dtype)):
        return False
    return node.op not in DENSE or (weights.rank == 2 and 0 not in weights.sizes)


def weights_of(node: Node) -> Weights:
    """Of a product that `has_stored_weights`."""
    weights = node.operand(1)
    quantized = None if node.op == "ConvTranspose" else _quantized(weights, output_axis(node))
    return quantized or Weights(stored(weights), Encoding(weights.dtype))


def by_channel(integers: Array, scale: Array, zero_point: Array | None, axis: int) -> Weights | None:
    zero_point = np.zeros((), integers.dtype) if zero_point is None else zero_point
    channels = integers.shape[axis]
    if zero_point.dtype != integers.dtype or not {scale.size, zero_point.size} <= {1, channels}:
        return None
    scales, zero_points = (
        np.full(channels, scale.ravel(), FLOAT32),
        np.full(channels, zero_point.ravel(), INT32),
    )
    return Weights(integers, Encoding(integers.dtype, scales, zero_points, axis))


def _quantized(weights: Value, axis: int) -> Weights | None:
    """8-bit weights, if they have at most one scale for each output channel."""
    node = weights.producer
    if node is None:
        return None
    integers, scale, zero_point = (x.constant if x else None for x in map(node.input, range(3)))
    assert isinstance(integers, np.ndarray) and isinstance(scale, np.ndarray)
    if not is_8bit(integers.dtype) or scale.ndim > 1 or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    is_whole = scale.size == 1 and (zero_point is None or zero_point.size == 1)
    if not is_whole and node.attributes.get("axis", 1) % integers.ndim != axis:
        return None
    return by_channel(integers, scale, zero_point, axis)
