"""Writes a graph, simplified or not, as an ONNX model. A lowered one has steps that ONNX has no words for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.graph import Graph, Node, Value
from ..._graph.ports import Network, Port
from ..._spec.types import FLOAT32, Array
from .schema import ATTRIBUTE_TYPES, CODES, ModelMessage

_OLDEST_OPSET = 21  # The graph's operators mean what they do from this one on.
_IR_VERSION = 10
_ATTRIBUTE_CODES = {kind: code for code, (kind, _) in ATTRIBUTE_TYPES.items()}


def write(network: Network, opset: int = _OLDEST_OPSET) -> bytes:
    """`opset` is the one that the graph was read from, whose newer attributes it may hold."""
    model = ModelMessage(ir_version=_IR_VERSION, producer_name="uif-native")
    model.opset_import.add(domain="", version=max(opset, _OLDEST_OPSET))
    writer = _Writer(model.graph, {port.name for port in (*network.inputs, *network.outputs)})
    for port in network.inputs:
        _declare(model.graph.input.add(), port)
    writer.write(model.graph, network.graph, [port.name for port in network.inputs], network.outputs)
    if model.ByteSize() >= 2**31:
        raise ValueError(
            f"the model takes {model.ByteSize() / 1e9:.3g} GB, and an ONNX file holds at most 2 GB"
        )
    data: bytes = model.SerializeToString()
    return data


def _declare(message: Any, port: Port) -> None:
    message.name, tensor = port.name, message.type.tensor_type
    tensor.elem_type = CODES[port.dtype]
    if port.shape is not None:
        tensor.shape.SetInParent()
        for size in port.shape:
            tensor.shape.dim.add(
                **{} if size is None else {"dim_value" if isinstance(size, int) else "dim_param": size}
            )


def _fill(message: Any, array: Array) -> None:
    message.dims[:], message.data_type, message.raw_data = array.shape, CODES[array.dtype], array.tobytes()


class _Writer:
    def __init__(self, main: Any, reserved: set[str]) -> None:
        self._main, self._taken = main, set(reserved)
        self._names: dict[Value, str] = {}

    def write(self, message: Any, graph: Graph, inputs: Sequence[str], outputs: Sequence[Port]) -> None:
        message.name = self._unique("graph")
        self._names.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._node(message, node)
        sources = {port.name: self._name(value) for port, value in zip(outputs, graph.outputs, strict=True)}
        for name, source in sources.items():
            if name != source:
                self._add(message, "Identity", [source], [name])
        for port in outputs:
            _declare(message.output.add(), port)

    def _unique(self, hint: str) -> str:
        name = hint if hint and hint not in self._taken else f"{hint}#{len(self._taken)}"
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def _name(self, value: Value | None) -> str:
        if value is not None and value not in self._names:
            self._names[value] = self._unique(value.name)
            if value.constant is not None:  # Kept with the main graph, where every branch can see it.
                _fill(self._main.initializer.add(name=self._names[value]), value.constant)
        return "" if value is None else self._names[value]

    def _add(self, message: Any, op: str, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        return message.node.add(op_type=op, input=inputs, output=outputs)

    def _helper(self, message: Any, op: str, *inputs: str) -> Any:
        return self._add(message, op, inputs, [self._unique(op)])

    def _node(self, message: Any, node: Node) -> None:
        op, attributes = node.op, dict(node.attributes)
        inputs, outputs = [*map(self._name, node.inputs)], [*map(self._name, node.outputs)]
        if op == "Linear":
            op, inputs = "Add", [self._helper(message, "MatMul", *inputs[:2]).output[0], inputs[2]]
        elif op == "Affine":
            shape = self._helper(message, "Shape", inputs[1]).output[0]
            for number in (0, 1):  # its mean and its variance
                filler = self._helper(message, "ConstantOfShape", shape)
                self._attribute(filler, "value", np.array([number], FLOAT32))
                inputs.append(filler.output[0])
            op, attributes = "BatchNormalization", {"epsilon": 0.0}
        elif op == "Split" and not node.input(1):
            attributes["num_outputs"] = len(outputs)
        elif op == "Resize":  # Older opsets had an empty tensor stand for an input that is left out.
            inputs = [
                name if x and x.shape != (0,) else "" for name, x in zip(inputs, node.inputs, strict=True)
            ]
        written = self._add(message, op, inputs[:1] if op == "If" else inputs, outputs)
        written.name = self._unique(f"{node.name} ({op})")
        for name, value in attributes.items():
            if isinstance(value, Graph):
                ports = [Port(self._unique(x.name), x.dtype, None) for x in value.outputs]
                self.write(
                    written.attribute.add(name=name, type=_ATTRIBUTE_CODES["graph"]).g,
                    value,
                    inputs[1:],
                    ports,
                )
            elif value is not None and not (isinstance(value, list | tuple) and not value):
                self._attribute(written, name, value)

    def _attribute(self, node: Any, name: str, value: Any) -> None:
        value = CODES[value] if isinstance(value, np.dtype) else value
        kinds = ((np.ndarray, "tensor"), (str, "string"), (float, "float"), (int, "int"), (Sequence, "ints"))
        kind = next(kind for python_type, kind in kinds if isinstance(value, python_type))
        attribute = node.attribute.add(name=name, type=_ATTRIBUTE_CODES[kind])
        if kind == "tensor":
            _fill(attribute.t, value)
        elif kind == "ints":
            attribute.ints[:] = value
        else:
            setattr(
                attribute,
                ATTRIBUTE_TYPES[attribute.type][1],
                value.encode() if kind == "string" else value + 0,
            )
