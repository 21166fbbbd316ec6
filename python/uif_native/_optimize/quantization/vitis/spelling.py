"""Writes operators as those that Vitis AI's compilers look for. In float arithmetic this changes nothing."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

import numpy as np

from ...._graph.builder import Builder
from ...._graph.graph import Node, Value
from ...._graph.ports import Network
from ...._spec.types import FLOAT32, INT64
from ...editing import Operands, edited, name_uniquely

_LARGEST_POOL = 512  # in pixels


def image_size(x: Value) -> tuple[int, int] | None:
    """Its height and width, if it is a batch of images whose size is fixed."""
    match x.shape:
        case (_, _, int(height), int(width)) if height and width:
            return height, width
    return None


def _hard_swish(add: Builder, node: Node, x: Value) -> list[Value]:
    return [add("Mul", x, add("HardSigmoid", x, alpha=1 / 6, beta=0.5))]


def _affine(add: Builder, node: Node, x: Value) -> list[Value] | None:
    """A batch normalisation that no layer took in becomes a depthwise layer."""
    scales, shifts = node.operand(1).constant, node.operand(2).constant
    if scales is None or shifts is None or len(x.shape or ()) != 4:
        return None
    window = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4}
    weights, bias = scales.astype(FLOAT32).reshape(-1, 1, 1, 1), shifts.astype(FLOAT32)
    return [add("Conv", x, weights, bias, group=scales.size, **window)]


def _global_mean(add: Builder, node: Node, x: Value) -> list[Value]:
    """A large image takes two steps, of about equal windows."""
    if (size := image_size(x)) and math.prod(size) > _LARGEST_POOL:
        window = [max(n for n in range(1, math.isqrt(side) + 1) if side % n == 0) for side in size]
        if math.prod(size) <= _LARGEST_POOL * math.prod(window):
            x = add("AveragePool", x, kernel_shape=window, strides=window)
    return [add("GlobalAveragePool", x)]


def _mean(add: Builder, node: Node, x: Value) -> list[Value] | None:
    axes = node.input(1)
    if len(x.shape or ()) != 4 or axes is None or axes.constant is None:
        return None
    if sorted(axis % 4 for axis in axes.integers) != [2, 3]:
        return None
    (mean,) = _global_mean(add, node, x)
    return [mean if node.parameters["keeps_axes"] else add("Flatten", mean, axis=1)]


def _split(add: Builder, node: Node, x: Value) -> list[Value] | None:
    axis = node.parameters["axis"]
    sizes = [part.shape[axis] if part.shape else None for part in node.outputs]
    lengths = [size for size in sizes if isinstance(size, int)]
    if len(lengths) < len(sizes):
        return None
    return [
        add("Slice", x, *(np.array([number], INT64) for number in (start, end, axis, 1)))
        for start, end in pairwise(accumulate(lengths, initial=0))
    ]


def _linear(add: Builder, node: Node, x: Value) -> list[Value] | None:
    """Only a Gemm has a bias, and it takes nothing but matrices."""
    if len(x.shape or ()) == 2 or (weights := node.operand(1).constant) is None:
        return None
    if (bias := node.operand(2).constant) is None:
        return None
    return [add("Add", add("MatMul", x, weights), bias)]


def _quotient(add: Builder, node: Node, x: Value) -> list[Value] | None:
    divisor = node.operand(1).constant
    if divisor is None or not (np.abs(divisor) > 1e-30).all():
        return None
    return [add("Mul", x, 1 / divisor)]


_SPELLINGS = {
    "Affine": _affine,
    "Div": _quotient,
    "GlobalAveragePool": _global_mean,
    "HardSwish": _hard_swish,
    "Linear": _linear,
    "ReduceMean": _mean,
    "Split": _split,
}


def respelled(network: Network) -> Network:
    outer = set(network.graph.nodes)

    def edit(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
        spelling = _SPELLINGS.get(node.op) if node in outer else None
        if spelling and (x := operands[0]) and x.dtype == FLOAT32 and not x.narrow:
            return spelling(add, node, x)
        return None

    result = edited(network, edit)
    name_uniquely(result.graph)
    return result
