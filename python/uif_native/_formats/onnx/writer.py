"""Writes a graph, simplified or not, as an ONNX model. A lowered one has steps that ONNX has no words for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.graph import Graph, Node, Value
from ..._graph.ports import Network, Port
from ..._spec.types import FLOAT32, Array
from .schema import ATTRIBUTE_TYPES, CODES, ModelMessage
from .support import attribute_kinds

_OLDEST_OPSET = 22  # The graph's operators mean what they do from this one on.
_IR_VERSIONS = {22: 10, 23: 11, 24: 12, 25: 13, 28: 14}  # from each of these opsets on
# From this place on, an empty input of these operators stands for one that is left out.
_OPTIONAL_LISTS = {"Resize": 1, "Split": 1, "Slice": 3}
_ATTRIBUTE_CODES = {kind: code for code, (kind, _) in ATTRIBUTE_TYPES.items()}


def write(network: Network, opset: int = _OLDEST_OPSET) -> bytes:
    """`opset` is the one that the graph was read from, whose newer attributes it may hold."""
    opset = max(opset, _OLDEST_OPSET)
    ir_version = max(version for first, version in _IR_VERSIONS.items() if first <= opset)
    model = ModelMessage(ir_version=ir_version, producer_name="uif-native")
    model.opset_import.add(domain="", version=opset)
    writer = _Writer({port.name for port in (*network.inputs, *network.outputs)})
    for port in network.inputs:
        _declare(model.graph.input.add(), port)
    writer.write(model.graph, network.graph, [port.name for port in network.inputs], network.outputs)
    size = model.ByteSize() + sum(array.nbytes for array in writer.constants.values())
    if size >= 2**31:
        raise ValueError(f"the model takes {size / 1e9:.3g} GB, and an ONNX file holds at most 2 GB")
    for name, array in writer.constants.items():  # In the main graph, where every branch can see them.
        _fill(model.graph.initializer.add(name=name), array)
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
    def __init__(self, reserved: set[str]) -> None:
        self.constants: dict[str, Array] = {}
        self._taken = set(reserved)
        self._names: dict[Value, str] = {}

    def write(self, message: Any, graph: Graph, inputs: Sequence[str], outputs: Sequence[Port]) -> None:
        message.name = self._unique("graph")
        self._names.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._node(message, node)
        sources = {port.name: self._name(value) for port, value in zip(outputs, graph.outputs, strict=True)}
        for name, source in sources.items():
            if name not in inputs:  # Else it is that input, if need be widened and narrowed again.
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
            if value.constant is not None:
                self.constants[self._names[value]] = value.constant
        return "" if value is None else self._names[value]

    def _add(self, message: Any, op: str, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        return message.node.add(op_type=op, input=inputs, output=outputs)

    def _helper(self, message: Any, op: str, *inputs: str) -> Any:
        return self._add(message, op, inputs, [self._unique(op)])

    def _node(self, message: Any, node: Node) -> None:
        op, attributes, operands = node.op, dict(node.attributes), list(node.inputs)
        if first := _OPTIONAL_LISTS.get(op):
            operands[first:] = (None if x is None or x.shape == (0,) else x for x in operands[first:])
        inputs, outputs = [*map(self._name, operands)], [*map(self._name, node.outputs)]
        if op == "Linear":
            op, inputs = "Add", [self._helper(message, "MatMul", *inputs[:2]).output[0], inputs[2]]
        elif op == "Affine":
            shape = self._helper(message, "Shape", inputs[1]).output[0]
            for number in (0, 1):  # its mean and its variance
                filler = self._helper(message, "ConstantOfShape", shape)
                self._attribute(filler, "value", np.array([number], FLOAT32), ())
                inputs.append(filler.output[0])
            op, attributes = "BatchNormalization", {"epsilon": 0.0}
        elif op == "Split" and not any(inputs[1:]):
            attributes["num_outputs"] = len(outputs)
        elif op == "DynamicQuantizeLinear":  # None of its outputs is optional.
            outputs += (self._unique("unused") for _ in range(3 - len(outputs)))
        elif attributes.get("auto_pad") not in (None, "", "NOTSET"):
            attributes.pop("pads", None)
        written = self._add(message, op, inputs[:1] if op == "If" else inputs, outputs)
        written.name = self._unique(f"{node.name} ({op})")
        for name, value in attributes.items():
            if value is not None and not (isinstance(value, Sequence) and not value):
                self._attribute(written, name, value, inputs[1:])

    def _attribute(self, node: Any, name: str, value: Any, taken: Sequence[str]) -> None:
        """`taken` names the inputs of a subgraph."""
        (kind,) = attribute_kinds(node.op_type)[name]
        attribute = node.attribute.add(name=name, type=_ATTRIBUTE_CODES[kind])
        if kind == "graph":
            outputs = [Port(self._unique(x.name), x.dtype, None) for x in value.outputs]
            self.write(attribute.g, value, taken, outputs)
        elif kind == "tensor":
            _fill(attribute.t, value)
        elif kind == "ints":
            attribute.ints[:] = value
        elif kind == "floats":
            attribute.floats[:] = value
        elif kind == "strings":
            attribute.strings[:] = [text.encode() for text in value]
        elif kind == "string":
            attribute.s = value.encode()
        elif kind == "float":
            attribute.f = value
        else:
            attribute.i = CODES[value] if isinstance(value, np.dtype) else int(value)
