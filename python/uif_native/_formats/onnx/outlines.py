"""Reads the weights and the attributes of a parsed graph, for assembly."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._graph.assembly import CALL, NamedNode, Outline
from ..._graph.graph import Value
from ..._spec.types import Array
from .definitions import Definition
from .opsets import modernized
from .parsing import ParsedGraph, ParsedNode, parse_definition
from .support import CONSTANT_ATTRIBUTES, check_support, named_type, used_names, used_outputs
from .tensors import read_sparse_tensor, read_tensor
from .types import dtype_of, read_type


class Outliner:
    def __init__(self, origin: Path | None, used: set[str]) -> None:
        self._origin, self._used = origin, used
        # Every call of a function has the same messages. Each is kept, so that its id stays its own.
        self._tensors: dict[int, tuple[Any, Array]] = {}

    def outline(
        self, graph: ParsedGraph, replacements: Mapping[str, Array] = {}, skipped: Collection[str] = ()
    ) -> Outline:
        constants = self._weights(graph.message, replacements, skipped) if graph.message else {}
        nodes = []
        for node in graph.nodes:
            if node.callee:
                nodes.append(self._call(node))
            elif node.op != "Constant":
                attributes = {name: self._attribute(node, name) for name in node.attributes}
                op = modernized(node.op, attributes, graph.opset)
                if op == "Loop":
                    attributes["body"] = _counting_as_declared(attributes["body"], node.attributes["body"])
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
        inputs = [x for x in graph.inputs if x not in constants]
        shapes = [read_type(x.type).shape for x in graph.message.output] if graph.message else []
        return Outline(nodes, constants, graph.outputs, inputs, shapes)

    def _weights(
        self, graph: Any, replacements: Mapping[str, Array], skipped: Collection[str]
    ) -> dict[str, Array]:
        weights = {}
        for tensor in graph.initializer:
            if (name := tensor.name) in replacements:
                weights[name] = _replacement(tensor, replacements[name])
            elif name in self._used and name not in skipped:
                weights[name] = read_tensor(tensor, self._origin)
        for sparse in graph.sparse_initializer:
            if (name := sparse.values.name) in self._used and name not in skipped:
                weights[name] = read_sparse_tensor(sparse, self._origin)
        return weights

    def _tensor(self, message: Any) -> Array:
        if id(message) not in self._tensors:
            self._tensors[id(message)] = message, read_tensor(message, self._origin)
        return self._tensors[id(message)][1]

    def _attribute(self, node: ParsedNode, name: str) -> Any:
        value, kind = node.attributes[name], node.kinds[name]
        if kind == "tensor":
            return self._tensor(value)
        if kind == "sparse tensor":
            return read_sparse_tensor(value, self._origin)
        if kind == "graph":
            return self.outline(value)
        if kind == "type":
            return read_type(value).port()
        if kind == "int" and named_type(name):
            return dtype_of(value) if value else None
        return value

    def _call(self, node: ParsedNode) -> NamedNode:
        # Its graphs are here only to say which names it reads.
        attributes: dict[str, Any] = {
            name: self.outline(x) for name, x in node.attributes.items() if type(x) is ParsedGraph
        }
        callee, origin = node.callee, self._origin
        if isinstance(callee, Definition):

            def expand(inputs: Sequence[Value | None]) -> Outline:
                body = parse_definition(callee, callee.function(inputs))
                used = used_names(body)
                check_support(body, used)
                return _named(Outliner(origin, used).outline(body), name)

            name, attributes["expand"] = node.name, expand
        elif callee:
            outline = _named(self.outline(callee), node.name)
            attributes["expand"] = lambda inputs: outline
        return NamedNode(CALL, node.inputs, node.outputs, attributes, node.name)


def _named(body: Outline, caller: str) -> Outline:
    return body._replace(nodes=[node._replace(name=f"{caller}/{node.name}") for node in body.nodes])


def _replacement(tensor: Any, array: Array) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if (array.dtype, array.shape) != (dtype, shape):
        given = f"{array.dtype}{list(array.shape)}"
        raise ValueError(f"the initializer {tensor.name!r} must be {dtype}{list(shape)}, not {given}")
    return array.copy()  # Its owner may change it.


def _counting_as_declared(body: Outline, parsed: ParsedGraph) -> Outline:
    """Some exporters declare the trip's number as a vector, and ONNX Runtime then gives it so."""
    if not parsed.message.input or len(read_type(parsed.message.input[0].type).shape or ()) != 1:
        return body
    scalar = f"\0{body.inputs[0]}"
    as_vector = NamedNode("Unsqueeze", [scalar], body.inputs[:1], {"axes": [0]}, body.inputs[0])
    return body._replace(nodes=[as_vector, *body.nodes], inputs=[scalar, *body.inputs[1:]])
