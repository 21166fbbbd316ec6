"""The linear layers of a recurrent step whose weights are stored."""

from __future__ import annotations

import numpy as np

from ..._spec.encoding import Encoding
from ..._spec.layer import Geometry, Layer
from ..._spec.types import FLOAT32, Array, is_8bit
from ..graph import Node
from ..weights import by_channel

WEIGHT_INPUTS = (1, 2, 8, 9, 10, 11)  # W and R, and then the scale and zero point of each
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_layers(node: Node) -> list[Layer] | None:
    """Each direction's in turn. None leaves the weights to the step, which says what is wrong with them."""
    arrays = [value.constant for value in map(node.input, WEIGHT_INPUTS) if value]
    known = [array for array in arrays if array is not None]
    if len(known) < len(arrays) or any(x.ndim != 3 or not x.size for x in known[:2]):
        return None
    w, r, *quantization = known
    if quantization:
        w, r = w.swapaxes(1, 2), r.swapaxes(1, 2)
    cell, hidden = node.parameters["cell"], node.parameters["hidden_size"] or r.shape[2]
    rows = len(node.parameters["directions"]), _GATES[cell] * hidden
    if w.shape[:2] != rows or r.shape != (*rows, hidden):
        return None
    if any(x.shape not in (rows, rows[:1]) for x in quantization):
        return None
    layers = []
    for index in range(len(w)):
        own = [x[index] for x in quantization]
        parts = np.split(r[index], [2 * hidden]) if cell == "GRU" else [r[index]]
        layers += [_layer(w[index], own[:2]), *(_layer(part, own[2:]) for part in parts)]
    return [layer for layer in layers if layer] if all(layers) else None


def _layer(weights: Array, quantization: list[Array]) -> Layer | None:
    geometry = Geometry(weights.shape[1], weights.shape[0])
    if not quantization:
        return Layer(geometry, weights, Encoding(weights.dtype)) if weights.dtype.kind == "f" else None
    scale, zero_point = quantization
    if not is_8bit(weights.dtype) or scale.dtype != FLOAT32 or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    found = by_channel(weights, scale, zero_point, 0)
    return found and Layer(geometry, *found)
