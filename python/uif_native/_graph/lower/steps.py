"""Writes a lowered graph as steps, and has the back end pack each layer's weights once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..._backends.cpu import BACKEND as CPU
from ..._backends.protocol import Backend, Packed
from ..._spec.encoding import Encoding
from ..._spec.layer import Epilogue, Layer
from ..._spec.steps import Block, Step
from ..._spec.types import FLOAT16, FLOAT32, is_8bit
from ..graph import Graph, Node, Value
from ..sizes import product
from .recurrent import WEIGHT_INPUTS, recurrent_layers

_FEW_ROWS = 4  # So many read 8-bit weights as they are. For more, each call would widen them first.


class StepWriter:
    def __init__(self, precision: str, inputs: Sequence[Value], keeps_halves: bool) -> None:
        """`precision` is the one in force, whatever the environment says."""
        self._batches = {x.shape[0] for x in inputs if x.shape}
        self._may_round, self._keeps_halves = precision == "fast", keeps_halves
        self._algorithm = "direct" if precision == "strict" else "auto"
        self._packed: dict[Hashable, Packed] = {}

    def block(self, graph: Graph, backend: Backend) -> Block:
        steps = [self._step(node, backend) for node in graph.nodes]
        graph.nodes = []
        return Block(graph.inputs, steps, graph.outputs)

    def _step(self, node: Node, backend: Backend) -> Step:
        parameters, title = node.parameters, node.op
        if node.kind == "layer":
            parameters, title = dict(parameters), _title(node, parameters["epilogue"])
            layer = parameters["weights"] = parameters.pop("layer")
            if backend is not CPU and not backend.supports(
                Step("layer", node.inputs, node.outputs, parameters)
            ):
                backend = CPU
            waits = backend is CPU and self._waits_for_memory(layer, node.operand(0))
            parameters["weights"] = self._pack(layer, backend, waits or is_8bit(parameters["input"].dtype))
        elif node.kind == "convolution":
            parameters = {**parameters, "direct": self._algorithm == "direct"}
        elif node.kind in ("attention", "softmax_product") and self._may_round:
            parameters = {**parameters, "may_round": True}
        elif node.kind == "recurrent" and (layers := recurrent_layers(node)):
            parameters = {**parameters, "weights": [self._pack(x, CPU, keeps_bytes=True) for x in layers]}
            node.inputs = [None if place in WEIGHT_INPUTS else x for place, x in enumerate(node.inputs)]
        elif node.subgraphs():
            parameters = {key: self.block(x, CPU) if type(x) is Graph else x for key, x in parameters.items()}
        inputs = node.step_inputs()
        for value in filter(None, inputs):
            _lay_out(value)
        step = Step(node.kind, inputs, node.outputs, parameters, node.name, title)
        for value in node.outputs:
            value.producer = None  # And so the node goes, with its plain weights.
        node.parameters = node.attributes = {}
        return step

    def _waits_for_memory(self, layer: Layer, x: Value) -> bool:
        """Whether int8 weights would serve floats faster. One sample decides, so the batch changes no bit."""
        if layer.geometry.window.kernel or x.shape is None or layer.encoding.dtype != np.int8:
            return False
        leading = x.shape[:-1]
        rows = product(leading[1:] if leading and leading[0] in self._batches else leading)
        return isinstance(rows, int) and rows <= _FEW_ROWS and not np.any(layer.encoding.zero_point)

    def _pack(self, layer: Layer, backend: Backend, keeps_bytes: bool) -> Packed:
        weights, encoding, geometry = layer.weights, layer.encoding, layer.geometry
        # All of the weights exist at once before the first is packed, so no address stands for two of them.
        memory = weights.__array_interface__["data"][0], weights.shape, weights.strides, weights.dtype
        scales: Any = encoding.quantized and (encoding.scale.tobytes(), encoding.zero_point.tobytes())
        key = (
            backend.name,
            memory,
            scales,
            keeps_bytes and encoding.quantized,
            geometry._replace(window=geometry.window._replace(padding=()), output_padding=()),
        )
        if key not in self._packed:
            if encoding.quantized and not keeps_bytes:
                spread = (-1,) + (1,) * (weights.ndim - 1)
                steps = weights - encoding.zero_point.astype(FLOAT32).reshape(spread)
                with np.errstate(all="ignore"):
                    layer = Layer(geometry, steps * encoding.scale.reshape(spread), Encoding(FLOAT32))
            layer = layer._replace(algorithm=self._algorithm, may_round=self._may_round)
            if self._keeps_halves and backend is not CPU:
                layer = _in_halves(layer)
            self._packed[key] = backend.pack(layer)
        return self._packed[key]


def _in_halves(layer: Layer) -> Layer:
    """Folding a normalisation into weights may have made them too large for float16."""
    if layer.encoding.dtype != FLOAT32 or not np.abs(layer.weights).max(initial=0) <= np.finfo(FLOAT16).max:
        return layer
    with np.errstate(under="ignore"):
        weights = layer.weights.astype(FLOAT16)
    return layer._replace(weights=weights, encoding=Encoding(FLOAT16), may_round=layer.algorithm == "auto")


def _lay_out(value: Value) -> None:
    """Folding leaves views, which a step might have to copy in every run. A broadcast stays small."""
    array = value.constant
    if array is not None and not array.flags.c_contiguous and all(array.strides):
        value.constant = np.ascontiguousarray(array)


def _title(node: Node, epilogue: Epilogue) -> str:
    fused = [
        "Add" if node.input(1) else "",
        epilogue.activation.title,
        "Quantize" * epilogue.result.quantized,
    ]
    return "+".join(filter(None, [node.op, *fused]))
