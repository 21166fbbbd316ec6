"""Translates an ONNX model into the runner's graph. float16 is widened here, and narrowed at the outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from .._graph.ir import Array, Graph, Node
from ._files import read_tensor
from ._support import CONSTANT_ATTRIBUTES, attribute_value, check_support, opset_of, used_names, used_outputs

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def _widened(array: Array) -> Array:
    return array.astype(_SINGLE) if array.dtype == _HALF else array


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _attributes(node: onnx.NodeProto, origin: Path | None) -> dict[str, Any]:
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    for name, value in attributes.items():
        if isinstance(value, onnx.TensorProto):
            attributes[name] = _widened(read_tensor(value, origin))
        elif name in ("to", "output_dtype"):
            attributes[name] = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value)) if value else None
    return attributes


def _modernize(node: Node, opset: int) -> None:
    """Covers the operators whose meaning changed; a parameter that only moved needs nothing."""
    if node.op in ("Softmax", "LogSoftmax") and opset < 13:
        node.attributes = {"axis": 1, **node.attributes, "flatten": True}
    elif node.op == "Resize" and opset < 11:
        node.op = "Upsample"
    elif node.op == "Gemm" and opset >= 29:
        node.attributes["rank"] = None


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the model's own functions are not valid: {error}") from None


class _Reader:
    """Collects the nodes and constants of a graph, and of the branches of each If in it."""

    def __init__(self, model: onnx.ModelProto, origin: Path | None) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._origin, self._opset, self._used = origin, opset_of(model), used_names(model.graph)

    def read(self, source: onnx.GraphProto, rename: Callable[[str], str] = str) -> None:
        for tensor in source.initializer:
            if tensor.name in self._used:
                self.constants[rename(tensor.name)] = _widened(read_tensor(tensor, self._origin))
        for proto in source.node:
            node = Node(
                proto.op_type,
                [name and rename(name) for name in proto.input],
                [name and rename(name) for name in used_outputs(proto, self._used)],
                _attributes(proto, self._origin),
                proto.name,
            )
            _modernize(node, self._opset)
            if node.op == "If":
                node.inputs += self._branch(node, "then_branch", rename)
                node.inputs += self._branch(node, "else_branch", rename)
            if node.op != "Constant":
                self.nodes.append(node)
            elif len(node.attributes) == 1 and node.outputs[0] not in self.constants:
                ((kind, value),) = node.attributes.items()
                self.constants[node.outputs[0]] = np.asarray(value, CONSTANT_ATTRIBUTES[kind])
            else:
                raise ValueError(f"the constant {node.outputs[0]!r} must have exactly one value")

    def _branch(self, node: Node, which: str, rename_outside: Callable[[str], str]) -> list[str]:
        """Reads one branch of an If, under names of its own, and returns those of its results."""
        source = node.attributes.pop(which)
        if len(source.output) != len(node.outputs):
            counts = f"{len(node.outputs)} outputs, but its {which} has {len(source.output)}"
            raise ValueError(f"If node {node.name!r} has {counts}")
        own = {x.name for x in source.initializer} | {name for x in source.node for name in x.output}

        @functools.cache
        def rename(name: str) -> str:
            inside = f"{name} ({which} of {node.outputs})"
            if name in own:
                return inside
            outside = rename_outside(name)
            if outside in self.constants:  # Unguarded, so that it can be packed as a weight.
                return outside
            when = which == "then_branch"
            self.nodes.append(Node("Guard", [node.inputs[0], outside], [inside], {"when": when}, node.name))
            return inside

        self.read(source, rename)
        return [rename(value.name) for value in source.output]


def read_graph(model: onnx.ModelProto, origin: Path | None) -> Graph:
    model = inline_functions(model)
    check_support(model)
    source, reader = model.graph, _Reader(model, origin)
    reader.read(source)
    nodes = reader.nodes
    to_half = {node for node in nodes if node.op == "Cast" and node.attributes["to"] == _HALF}
    inputs, outputs = fed_inputs(source), source.output
    # The outside sees float16 under names of its own.
    for value in filter(_is_half, inputs):
        nodes.append(Node("Cast", [_outer_name(value, "input")], [value.name], {"to": _SINGLE}))
    for value in {value.name: value for value in filter(_is_half, outputs)}.values():
        nodes.append(Node("Cast", [value.name], [_outer_name(value, "output")], {"to": _HALF}))
    graph = Graph(
        nodes,
        [_outer_name(x, "input") for x in inputs],
        [_outer_name(x, "output") for x in outputs],
        reader.constants,
    )
    for node in graph.nodes():
        if node in to_half:
            graph.rewrite(node, "Cast", graph.add("Cast", *node.inputs, name=node.name, to=_HALF), to=_SINGLE)
    return graph


def _is_half(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16)


def _outer_name(value: onnx.ValueInfoProto, side: str) -> str:
    return f"{value.name} (float16 {side})" if _is_half(value) else str(value.name)
