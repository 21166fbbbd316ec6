"""Decides, before any weight is read, whether a model can run, and lists all that stands in its way."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._extras import require
from ..._graph.errors import UnsupportedModelError as UnsupportedModelError
from ..._graph.registry import OPERATORS, Operator
from . import opsets as opsets  # It registers the operators that only old opsets have.
from .parsing import NEWEST_OPSET, ParsedGraph, ParsedNode
from .types import is_supported, read_type, type_name

OLDEST_OPSET = 7
CONSTANT_ATTRIBUTES = {
    "value": ("tensor", None),
    "value_float": ("float", np.float32),
    "value_floats": ("floats", np.float32),
    "value_int": ("int", np.int64),
    "value_ints": ("ints", np.int64),
    "value_string": ("string", object),
    "value_strings": ("strings", object),
    "sparse_value": ("sparse tensor", None),
}
# The type that an attribute has in a file, by its parameter's annotation.
_KINDS = {
    "int": "int",
    "float": "float",
    "str": "string",
    "DType": "int",
    "Array": "tensor",
    "Body": "graph",
    "Port": "type",
    "Sequence[int]": "ints",
    "Sequence[float]": "floats",
    "Sequence[str]": "strings",
}
# Their results depend on how many outputs they have, even if nothing reads those.
_COUNTS_OUTPUTS = ("Split", "BatchNormalization", "If", "Loop", "Scan")


def named_type(attribute: str) -> bool:
    """Whether an integer attribute of that name is an element type's code."""
    return attribute in ("to", "dtype", "output_dtype", "output_datatype")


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
    parts = graph.with_bodies()
    read = {name for part in parts for node in part.nodes for name in node.inputs}
    return (read | {name for part in parts for name in part.outputs}) - {""}


def used_outputs(node: ParsedNode, used: set[str]) -> list[str]:
    """The node's outputs, less those at the end that nothing reads and that change nothing else."""
    outputs = node.outputs
    if node.op == "BatchNormalization" and not any(outputs[1:]):  # Only named ones ask for training.
        return outputs[:1]
    while len(outputs) > 1 and outputs[-1] not in used and node.op not in _COUNTS_OUTPUTS:
        outputs = outputs[:-1]
    return outputs


def check_support(graph: ParsedGraph, used: set[str]) -> None:
    problems: list[str] = []
    for part in graph.with_bodies():
        if part.message:
            problems += _type_problems(part.message, is_main=part is graph)
        if part.opset > NEWEST_OPSET or (part.opset < OLDEST_OPSET and _is_outdated(part)):
            fix = f"convert it to one from {OLDEST_OPSET} to {NEWEST_OPSET} with onnx.version_converter"
            problems += {f"opset {part.opset}: {fix}"} - {*problems}
        for node in part.nodes:
            if not node.callee:
                problems += _node_problems(node, used)
    if problems:
        raise UnsupportedModelError.listing(problems)


def _is_outdated(graph: ParsedGraph) -> bool:
    """Whether one of the operators has changed since so old an opset."""
    definitions = require("onnx.defs", extra="onnx")
    ops = {node.op for node in graph.nodes if definitions.has(str(node.op), OLDEST_OPSET)}
    return any(definitions.get_schema(op, OLDEST_OPSET).since_version > graph.opset for op in ops)


def _type_problems(graph: Any, *, is_main: bool) -> Iterator[str]:
    for values, must_be_typed in ((graph.input, is_main), (graph.output, False)):
        yield from filter(None, (read_type(x.type).problem(must_be_typed=must_be_typed) for x in values))
    for tensor in (*graph.initializer, *(x.values for x in graph.sparse_initializer)):
        if not is_supported(tensor.data_type):
            yield f"type {type_name(tensor.data_type)}"


def _type_code(node: ParsedNode, name: str) -> int | None:
    value, kind = node.attributes[name], node.kinds[name]
    if kind in ("tensor", "sparse tensor"):
        return int((value if kind == "tensor" else value.values).data_type)
    if kind == "type":
        return 0 if (declared := read_type(value)).problem(must_be_typed=True) else declared.code
    return value if kind == "int" and named_type(name) and (value or name == "to") else None


def _node_problems(node: ParsedNode, used: set[str]) -> list[str]:
    op, operator = node.op, OPERATORS.get(node.op)
    if op != "Constant" and (operator is None or operator.internal):
        return [f"operator {op}"]
    _check_form(node, operator)
    problems, kinds = [], attribute_kinds(op)
    for name, value in node.attributes.items():
        code = _type_code(node, name)
        if name not in kinds:
            problems.append(f"{op} with the attribute {name}")
        elif code is not None and not is_supported(code):
            problems.append(f"type {type_name(code)}")
        elif operator and name in operator.choices and value not in operator.choices[name]:
            problems.append(f"{op} with {name}={value!r}")
    if operator and operator.refused_outputs:
        further = zip(used_outputs(node, used)[1:], operator.refused_outputs, strict=False)
        problems += (f"{op} with the output {title}" for name, title in further if name)
    return problems


def _check_form(node: ParsedNode, operator: Operator | None) -> None:
    """Raises if the node is not valid ONNX at all."""
    fewest, most, outputs = 0, 0, 1
    if operator:
        fewest, most = operator.fewest_inputs, len(operator.inputs)
        if operator.is_variadic:
            most = max(len(node.inputs), fewest)
        outputs = (operator.outputs or len(node.outputs)) + len(operator.refused_outputs)
        if operator.moved:
            fewest = 1 if node.kinds.keys() & operator.moved else fewest
    for what, names, low, high in (
        ("inputs", node.inputs, fewest, most),
        ("outputs", node.outputs, 1, outputs),
    ):
        # An input that is left out, and must not be, is found when the node is added.
        if not low <= len(names) <= high or (names is node.outputs and not any(names)):
            raise ValueError(
                f"{node.op} node {node.name!r} has the {what} {names}, but takes from {low} to {high}"
            )
    kinds = attribute_kinds(node.op)
    for name in (*node.kinds, *(operator.required if operator else ())):
        if name in kinds and node.kinds.get(name) not in kinds[name]:
            raise ValueError(
                f"{node.op} node {node.name!r} needs its attribute {name} to be given as {kinds[name][0]}"
            )
