"""ONNX models with so little arithmetic that what surrounds it takes the time. Each maps `x` to `y`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .race import Array

CHAIN_NODES, CHAIN_SHAPE = 200, (8, 8)
CHANNELS = 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def _name(self, value: str | Array | list[int]) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else value.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, operator: str, *inputs: str | Array | list[int], **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [output], **attributes))
        return output

    def near(self, middle: float, shape: Sequence[int] = CHAIN_SHAPE) -> Array:
        return self.random.normal(middle, 0.05, shape)

    def rotation(self, size: int) -> Array:
        """Weights under which the input neither fades nor swells, so that the check depends on it."""
        return np.linalg.qr(self.random.standard_normal((size, size)))[0]

    def convolve(self, x: str) -> str:
        weight = self.near(0, (CHANNELS, CHANNELS, 3, 3)) / 4
        weight[:, :, 1, 1] += 1.1 * self.rotation(CHANNELS)
        return self.add("LeakyRelu", self.add("Conv", x, weight, pads=[1] * 4), alpha=0.8)

    def model(self, shape: Sequence[int | str]) -> bytes:
        self.nodes[-1].output[0] = "y"
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "tiny", [x], [y], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return bytes(model.SerializeToString())


# Each link is five nodes, none of which ONNX Runtime folds away or fuses with another.


def _elementwise(g: _Graph, x: str) -> str:
    bent = g.add("LeakyRelu", g.add("Add", x, g.near(0)), alpha=0.98)
    return g.add("Sub", bent, g.add("Mul", g.add("Tanh", bent), g.near(0)))


def _layers(g: _Graph, x: str) -> str:
    rotated = g.add("MatMul", x, g.rotation(CHAIN_SHAPE[1]))
    centred = g.add("Sub", g.add("Sub", rotated, g.add("Softmax", x)), g.near(0))
    return g.add("LayerNormalization", centred, g.near(1, CHAIN_SHAPE[1:]), g.near(0, CHAIN_SHAPE[1:]))


def _movement(g: _Graph, x: str) -> str:
    rows = CHAIN_SHAPE[0]
    shuffled = g.add("Gather", g.add("Transpose", x), g.random.permutation(rows).tolist())
    parts = g.add("Slice", shuffled, [3], [rows]), g.add("Slice", shuffled, [0], [3])
    return g.add("Concat", *parts, axis=0)


_LINKS: dict[str, list[Callable[[_Graph, str], str]]] = {
    "elementwise": [_elementwise],
    "layers": [_layers],
    "movement": [_movement],
    "mixed": [_elementwise, _layers, _movement],
}


def chain(kind: str) -> bytes:
    g, x, links = _Graph(), "x", itertools.cycle(_LINKS[kind])
    while len(g.nodes) < CHAIN_NODES:
        x = next(links)(g, x)
    return g.model(CHAIN_SHAPE)


def convolutions(count: int) -> bytes:
    """For images of any size."""
    g, x = _Graph(), "x"
    for _ in range(count):
        x = g.convolve(x)
    return g.model([1, CHANNELS, "height", "width"])


def attention() -> bytes:
    """A convolution, attention among each row's pixels, and a shape that is computed in the run."""
    g = _Graph()
    image = g.convolve("x")
    pixels = g.add("Transpose", image, perm=[0, 2, 3, 1])
    queries = g.add("MatMul", pixels, g.rotation(CHANNELS))
    scores = g.add("Softmax", g.add("MatMul", queries, g.add("Transpose", image, perm=[0, 2, 1, 3])))
    g.add("Reshape", g.add("MatMul", scores, pixels), g.add("Shape", "x"))
    return g.model([1, CHANNELS, "height", "width"])
