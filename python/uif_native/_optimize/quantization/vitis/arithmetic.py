"""Where the device only approximates an operator, the model says so, and a CPU then gives the same result."""

from __future__ import annotations

import numpy as np

from ...._graph.builder import Builder
from ...._graph.graph import Node, Value
from ...editing import Operands
from .region import is_hard_sigmoid
from .spelling import image_size

_SIXTH = 2731 / 2**14
# By a square window's side, the fractions that the device has built in for dividing its sum.
_RECIPROCALS = {3: 7 / 2**6, 5: 10 / 2**8, 6: 7 / 2**8, 7: 21 / 2**10, 14: 21 / 2**12}
_LONGEST_SIDE = 255


def _gain_of_mean(side: int) -> float:
    """The device's mean over the true one. Other windows get a multiplier of up to seven bits."""
    cells = side * side
    unit = 2 ** (6 + (cells - 1).bit_length())
    return 1.0 if side > _LONGEST_SIDE else cells * _RECIPROCALS.get(side, round(unit / cells) / unit)


def _gain(node: Node) -> float | None:
    if node.op in ("AveragePool", "GlobalAveragePool"):
        window = list(node.attributes.get("kernel_shape") or image_size(node.operand(0)) or ())
        return _gain_of_mean(window[0]) if len(window) == 2 and window[0] == window[1] else None
    return 6 * _SIXTH if is_hard_sigmoid(node) else None


def as_on_the_device(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
    """None if the node is computed as it stands."""
    if node.op == "LeakyRelu":
        return [add("LeakyRelu", *operands, alpha=round(node.parameters["activation"][1] * 256) / 256)]
    if (gain := _gain(node)) is None:
        return None
    return [add("Mul", add(node.op, *operands, **node.attributes), np.float32(gain))]
