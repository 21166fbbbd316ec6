"""Translates an ONNX model into the graph. float16 is widened here, and narrowed again at the outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ..._backends.cpu.program import check_size
from ..._extras import require
from ..._graph.assembly import NamedNode, Outline, assemble
from ..._graph.builder import Builder
from ..._graph.graph import Graph
from ..._graph.ports import Network, Port, port_for, value_for
from ..._spec.types import FLOAT16, FLOAT32, Array
from .files import Source, read_model, read_tensor
from .opsets import modernized
from .parsing import ParsedGraph, ParsedNode, opset_of, parse
from .schema import DTYPES, type_name
from .support import CONSTANT_ATTRIBUTES, check_support, used_names, used_outputs


class Declared(NamedTuple):
    """An input or output as the file describes it, whether or not that is true."""

    name: str
    type_name: str
    shape: tuple[int | str | None, ...] | None


class Header(NamedTuple):
    """What the file says besides its graph."""

    inputs: list[Declared]
    outputs: list[Declared]
    opset: int
    metadata: dict[str, Any]


def read(source: Source) -> tuple[Network, Header]:
    model, origin = read_model(source)
    graph, opset, used = checked(model)
    weights = {tensor.name for tensor in graph.message.initializer}
    fed = [value for value in graph.message.input if value.name not in weights]  # Old exporters list both.
    header = Header([*map(_declared, fed)], [*map(_declared, graph.message.output)], opset, _metadata(model))
    inputs = tuple(map(_input_port, fed))
    halves = [x.type_name == "float16" for x in header.outputs]
    outline = _Reader(origin, opset, used).outline(graph)
    del model, graph, fed  # They hold a copy of every weight.

    values = [value_for(port) for port in inputs]
    add = Builder(Graph(values))
    scope = {}
    for value in values:
        add.name = value.name
        scope[value.name] = add("Cast", value, to=FLOAT32) if value.dtype == FLOAT16 else value
    if len(scope) < len(values):
        raise ValueError(f"the graph's inputs, {[x.name for x in values]}, must have different names")
    results = assemble(add, outline, scope)
    for index, declared in enumerate(header.outputs):
        add.name = declared.name
        results[index] = add("Cast", results[index], to=FLOAT16) if halves[index] else results[index]
    add.graph.finish(results)
    outputs = (port_for(value, x.name, x.shape) for value, x in zip(results, header.outputs, strict=True))
    return Network(add.graph, inputs, tuple(outputs)), header


def checked(model: Any) -> tuple[ParsedGraph, int, set[str]]:
    """The graph, the opset and the names that are read. Raises unless all of it is supported."""
    graph, opset = parse(_without_functions(model).graph), opset_of(model)
    used = used_names(graph)
    check_support(graph, opset, used)
    return graph, opset, used


def _without_functions(model: Any) -> Any:
    if not model.functions:
        return model
    onnx, inliner = require("onnx", extra="onnx"), require("onnx.inliner", extra="onnx")
    try:
        return inliner.inline_local_functions(onnx.ModelProto.FromString(model.SerializeToString()))
    except (RuntimeError, onnx.checker.ValidationError, DecodeError) as error:
        raise ValueError(f"the model's own functions are not valid: {error}") from None


def _metadata(model: Any) -> dict[str, Any]:
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": model.graph.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def _declared(value: Any) -> Declared:
    tensor = value.type.tensor_type
    # Some exporters write -1 for a size that may vary.
    shape = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in tensor.shape.dim
    )
    return Declared(
        value.name, type_name(tensor.elem_type), tuple(shape) if tensor.HasField("shape") else None
    )


def _input_port(value: Any) -> Port:
    port = Port(value.name, DTYPES[value.type.tensor_type.elem_type], _declared(value).shape)
    try:
        check_size([size for size in port.shape or () if isinstance(size, int)], port.dtype)
    except ValueError as error:
        raise ValueError(f"input {port.name!r}: {error}") from None
    return port


class _Reader:
    def __init__(self, origin: Path | None, opset: int, used: set[str]) -> None:
        self._origin, self._opset, self._used = origin, opset, used

    def outline(self, graph: ParsedGraph) -> Outline:
        constants = {x.name: self._tensor(x) for x in graph.message.initializer if x.name in self._used}
        nodes = []
        for node in graph.nodes:
            if node.op != "Constant":
                attributes = {name: self._attribute(node, name) for name in node.attributes}
                op = modernized(node.op, attributes, self._opset)
                nodes.append(
                    NamedNode(op, node.inputs, used_outputs(node, self._used), attributes, node.name)
                )
            elif len(node.attributes) == 1 and node.outputs[0] not in constants:
                (name,) = node.attributes
                constants[node.outputs[0]] = np.asarray(
                    self._attribute(node, name), CONSTANT_ATTRIBUTES[name][1]
                )
            else:
                raise ValueError(f"the constant {node.outputs[0]!r} must have exactly one value")
        return Outline(nodes, constants, [value.name for value in graph.message.output])

    def _tensor(self, message: Any) -> Array:
        array = read_tensor(message, self._origin)
        return array.astype(FLOAT32) if array.dtype == FLOAT16 else array

    def _attribute(self, node: ParsedNode, name: str) -> Any:
        value, kind = node.attributes[name], node.kinds[name]
        if kind == "tensor":
            return self._tensor(value)
        if kind == "graph":
            return self.outline(value)
        return DTYPES.get(value) if name in ("to", "output_dtype", "dtype") else value
