"""Decides, before any weight is read, whether a model can run, and lists all that stands in its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from .._graph.registry import OPERATORS

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_DOMAINS = ("", "ai.onnx")
_TYPE_NAMES = "BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT16 FLOAT DOUBLE"
_TYPES = {TensorProto.DataType.Value(name) for name in _TYPE_NAMES.split()}
CONSTANT_ATTRIBUTES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class UnsupportedModelError(ValueError):
    """A well-formed model needs operators, attributes or types that this runner lacks."""

    __module__ = "uif_native.onnx"


def supported_operators() -> list[str]:
    return sorted(name for name in (*OPERATORS, "Constant") if onnx.defs.has(name))


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), NEWEST_OPSET)


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def attribute_value(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def used_outputs(node: onnx.NodeProto, used: set[str]) -> list[str]:
    """The node's outputs, less those at the end that nothing reads and that change nothing else."""
    outputs = list(node.output)
    counted = node.op_type in ("Split", "BatchNormalization", "If")
    while len(outputs) > 1 and outputs[-1] not in used and not counted:
        outputs.pop()
    return outputs


def _with_branches(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    branches = [x.g for node in graph.node if node.op_type == "If" for x in node.attribute]
    return [graph, *(part for branch in branches for part in _with_branches(branch))]


def used_names(graph: onnx.GraphProto) -> set[str]:
    parts = _with_branches(graph)
    read = {name for part in parts for node in part.node for name in node.input}
    return (read | {x.name for part in parts for x in part.output}) - {""}


def check_support(model: onnx.ModelProto) -> None:
    graphs, opset = _with_branches(model.graph), opset_of(model)
    nodes = [(node, graph) for graph in graphs for node in graph.node]
    problems = Counter(problem for graph in graphs for problem in _type_problems(graph))
    if opset > NEWEST_OPSET or any(_is_outdated(node, opset) for node, _ in nodes):
        fix = f"convert it to one from {OLDEST_OPSET} to {NEWEST_OPSET} with onnx.version_converter"
        problems[f"opset {opset}: {fix}"] = 1
    used = used_names(model.graph)
    for node, graph in nodes:
        problems.update(_node_problems(node, min(max(opset, 1), NEWEST_OPSET), used, graph))
    if problems:
        lines = [
            f"  {problem}" + (f" ({count} times)" if count > 1 else "") for problem, count in problems.items()
        ]
        raise UnsupportedModelError("\n".join(["this model needs what uif-native does not support:", *lines]))


def _is_outdated(node: onnx.NodeProto, opset: int) -> bool:
    if opset >= OLDEST_OPSET or not onnx.defs.has(node.op_type, OLDEST_OPSET):
        return False
    return bool(onnx.defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset)


def _type_problems(graph: onnx.GraphProto) -> Iterator[str]:
    for value in (*graph.input, *graph.output):
        kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if kind not in ("tensor_type", None):
            yield f"type {kind.removesuffix('_type')}"
        elif code not in _TYPES and (code or value in graph.input):
            yield f"type {type_name(code)}"
    weights = {tensor.name for tensor in graph.initializer}
    if any(x.type.tensor_type.elem_type == TensorProto.DOUBLE and x.name not in weights for x in graph.input):
        yield "type double as an input: export the model in float32"
    yield from (f"type {type_name(x.data_type)}" for x in graph.initializer if x.data_type not in _TYPES)
    if graph.sparse_initializer:
        yield "sparse weights"


def _node_problems(node: onnx.NodeProto, opset: int, used: set[str], graph: onnx.GraphProto) -> Iterator[str]:
    op = node.op_type
    if (
        node.domain not in _DOMAINS
        or not (op in OPERATORS or op == "Constant")
        or not onnx.defs.has(op, opset)
    ):
        yield f"operator {op}" if node.domain in _DOMAINS else f"operator {node.domain}.{op}"
        return
    schema, operator = onnx.defs.get_schema(op, opset), OPERATORS.get(op)
    _check_form(node, schema)
    for attribute in node.attribute:
        name, value = attribute.name, attribute_value(attribute)
        takes = operator.supports(name) if operator else name in CONSTANT_ATTRIBUTES
        code = value.data_type if isinstance(value, TensorProto) else None
        if name == "to" or (name == "output_dtype" and value):
            code = value
        if name not in schema.attributes or not takes:
            yield f"{op} with the attribute {name}"
        elif code is not None and code not in _TYPES:
            yield f"type {type_name(code)}"
        elif operator and name in operator.choices and value not in operator.choices[name]:
            fix = ": call model.eval() before exporting" if name == "training_mode" else ""
            yield f"{op} with {name}={value!r}{fix}"
    if operator and operator.outputs is not None:
        for index, output in enumerate(used_outputs(node, used)):
            if output and index >= operator.outputs:
                yield f"{op} with the output {schema.outputs[index].name}"
    if op == "Dropout" and any(node.input[2:]) and not _is_false(node.input[2], graph):
        yield "Dropout with training_mode"


def _check_form(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    """Raises if the node is not valid ONNX at all."""
    where = f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"
    for what, names, least, most in (
        ("inputs", node.input, schema.min_input, schema.max_input),
        ("outputs", node.output, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most or not all(names[:least]):
            raise ValueError(f"{where} has the {what} {list(names)}, but takes from {least} to {most}")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, declared in schema.attributes.items():
        kind: Any = declared.type
        if given.get(name, None if declared.required else int(kind)) != int(kind):
            raise ValueError(f"{where} needs its attribute {name} to be given as {kind.name.lower()}")


def _is_false(name: str, graph: onnx.GraphProto) -> bool:
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    for node in graph.node:
        if node.op_type == "Constant" and name in node.output:
            tensors += [attribute.t for attribute in node.attribute if attribute.name == "value"]
    return any(
        x.data_location != TensorProto.EXTERNAL and not any((*x.raw_data, *x.int32_data)) for x in tensors
    )
