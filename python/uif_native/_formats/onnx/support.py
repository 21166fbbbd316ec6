"""Decides, before any weight is read, whether a model can run, and lists all that stands in its way."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._extras import require
from ..._graph.registry import OPERATORS, Operator
from .parsing import NEWEST_OPSET, ParsedGraph, ParsedNode
from .schema import DTYPES, EXTERNAL, type_name

OLDEST_OPSET = 7
CONSTANT_ATTRIBUTES = {
    "value": ("tensor", None),
    "value_float": ("float", np.float32),
    "value_floats": ("floats", np.float32),
    "value_int": ("int", np.int64),
    "value_ints": ("ints", np.int64),
}
# The type that an attribute has in a file, by its parameter's annotation.
_KINDS = {
    "int": "int",
    "float": "float",
    "str": "string",
    "DType": "int",
    "Array": "tensor",
    "Graph": "graph",
    "Sequence[int]": "ints",
    "Sequence[float]": "floats",
    "Sequence[str]": "strings",
}
_OTHER_TYPES = ("sequence_type", "map_type", "sparse_tensor_type", "optional_type")


class UnsupportedModelError(ValueError):
    """A well-formed model needs operators, attributes or types that this runner lacks."""

    __module__ = "uif_native.onnx"


def supported_operators() -> list[str]:
    return sorted(["Constant", *(name for name, operator in OPERATORS.items() if not operator.internal)])


@functools.cache
def attribute_kinds(op: str) -> dict[str, tuple[str, ...]]:
    if op == "Constant":
        return {name: (kind,) for name, (kind, _) in CONSTANT_ATTRIBUTES.items()}
    operator = OPERATORS[op]
    kinds: dict[str, tuple[str, ...]] = {}
    for name, annotation in operator.attributes.items():
        kinds[name] = (_KINDS[annotation.removesuffix(" | None")],)
    for name, dtype in operator.moved.items():
        kinds[name] = ("ints", "int") if dtype is not None and dtype.kind == "i" else ("float", "floats")
    return kinds


def used_names(graph: ParsedGraph) -> set[str]:
    parts = graph.with_branches()
    read = {name for part in parts for node in part.nodes for name in node.inputs}
    return (read | {x.name for part in parts for x in part.message.output}) - {""}


def used_outputs(node: ParsedNode, used: set[str]) -> list[str]:
    """The node's outputs, less those at the end that nothing reads and that change nothing else."""
    outputs = node.outputs
    while (
        len(outputs) > 1 and outputs[-1] not in used and node.op not in ("Split", "BatchNormalization", "If")
    ):
        outputs = outputs[:-1]
    return outputs


def check_support(graph: ParsedGraph, opset: int, used: set[str]) -> None:
    graphs = graph.with_branches()
    problems = [problem for part in graphs for problem in _type_problems(part.message)]
    if opset > NEWEST_OPSET or (opset < OLDEST_OPSET and _is_outdated(graphs, opset)):
        fix = f"convert it to one from {OLDEST_OPSET} to {NEWEST_OPSET} with onnx.version_converter"
        problems.append(f"opset {opset}: {fix}")
    for part in graphs:
        for node in part.nodes:
            problems += _node_problems(node, used, part)
    if problems:
        lines = [
            f"  {text}" + (f" ({count} times)" if count > 1 else "")
            for text, count in Counter(problems).items()
        ]
        raise UnsupportedModelError("\n".join(["this model needs what uif-native does not support:", *lines]))


def _is_outdated(graphs: list[ParsedGraph], opset: int) -> bool:
    """Whether one of the operators has changed since so old an opset."""
    definitions = require("onnx.defs", extra="onnx")
    ops = {node.op for graph in graphs for node in graph.nodes if definitions.has(str(node.op), OLDEST_OPSET)}
    return any(definitions.get_schema(op, OLDEST_OPSET).since_version > opset for op in ops)


def _type_problems(graph: Any) -> Iterator[str]:
    weights = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for is_input, values in ((True, graph.input), (False, graph.output)):
        for value in values:
            other, code = (
                next(filter(value.type.HasField, _OTHER_TYPES), None),
                value.type.tensor_type.elem_type,
            )
            if other:
                yield f"type {other.removesuffix('_type')}"
            elif code not in DTYPES and (code or is_input):
                yield f"type {type_name(code)}"
    yield from (f"type {type_name(code)}" for code in weights.values() if code not in DTYPES)
    if graph.sparse_initializer:
        yield "sparse weights"


def _node_problems(node: ParsedNode, used: set[str], graph: ParsedGraph) -> list[str]:
    op, operator = node.op, OPERATORS.get(node.op)
    if op != "Constant" and (operator is None or operator.internal):
        return [f"operator {op}"]
    _check_form(node, operator)
    problems, kinds = [], attribute_kinds(op)
    for name, value in node.attributes.items():
        code = value.data_type if node.kinds[name] == "tensor" else None
        if name == "to" or (name in ("output_dtype", "dtype") and value):
            code = value
        if name not in kinds:
            problems.append(f"{op} with the attribute {name}")
        elif code is not None and code not in DTYPES:
            problems.append(f"type {type_name(code)}")
        elif operator and name in operator.choices and value not in operator.choices[name]:
            fix = ": call model.eval() before exporting" if name == "training_mode" else ""
            problems.append(f"{op} with {name}={value!r}{fix}")
    if operator and operator.refused_outputs:
        further = zip(used_outputs(node, used)[1:], operator.refused_outputs, strict=False)
        problems += (f"{op} with the output {title}" for name, title in further if name)
    if op == "Dropout" and any(node.inputs[2:]) and not _is_false(node.inputs[2], graph):
        problems.append("Dropout with training_mode")
    return problems


def _check_form(node: ParsedNode, operator: Operator | None) -> None:
    """Raises if the node is not valid ONNX at all."""
    fewest, most, outputs = 0, 0, 1
    if operator:
        fewest, most = operator.fewest_inputs, len(operator.inputs)
        if operator.is_variadic and node.op != "If":
            fewest = most = max(len(node.inputs), 1)
        outputs = (operator.outputs or len(node.outputs)) + len(operator.refused_outputs)
        if operator.moved:
            fewest = 1 if node.kinds.keys() & operator.moved else fewest
    for what, names, low, high in (
        ("inputs", node.inputs, fewest, most),
        ("outputs", node.outputs, 1, outputs),
    ):
        if not low <= len(names) <= high or "" in names[:low]:
            raise ValueError(
                f"{node.op} node {node.name!r} has the {what} {names}, but takes from {low} to {high}"
            )
    kinds = attribute_kinds(node.op)
    for name in (*node.kinds, *(operator.required if operator else ())):
        if name in kinds and node.kinds.get(name) not in kinds[name]:
            raise ValueError(
                f"{node.op} node {node.name!r} needs its attribute {name} to be given as {kinds[name][0]}"
            )


def _is_false(name: str, graph: ParsedGraph) -> bool:
    tensors = [tensor for tensor in graph.message.initializer if tensor.name == name]
    for node in graph.nodes:
        if node.op == "Constant" and name in node.outputs and node.kinds.get("value") == "tensor":
            tensors.append(node.attributes["value"])
    return any(x.data_location != EXTERNAL and not any((*x.raw_data, *x.int32_data)) for x in tensors)
