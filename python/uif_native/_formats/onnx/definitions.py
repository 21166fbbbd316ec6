"""ONNX defines many operators by others. One that we lack is expanded as the `onnx` package says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._extras import require
from ..._graph.graph import Value
from ..._graph.holding import true_dtype
from ..._graph.ports import Port
from .schema import FunctionMessage, NodeMessage
from .types import write_type


class Definition(NamedTuple):
    schema: Any
    opset: int
    node: Any  # A copy, with every attribute that has a default.
    scope: Any = None  # The parser of the node's surroundings.

    def function(self, inputs: Sequence[Value | None]) -> Any:
        """Some bodies depend on the node's attributes, and on its inputs' types."""
        schema = self.schema
        is_fixed = not schema.has_context_dependent_function
        versions = (
            schema.function_opset_versions if is_fixed else schema.context_dependent_function_opset_versions
        )
        version = max((x for x in versions if x <= self.opset), default=min(versions))
        if is_fixed:
            return FunctionMessage.FromString(schema.get_function_with_opset_version(version))
        types = [_type_of(x) for x in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, self.node.SerializeToString(), types
            )
        except Exception as error:  # Its errors have no base class of their own.
            raise ValueError(f"{schema.name} node {self.node.name!r} is not valid: {error}") from None
        if not (function := FunctionMessage.FromString(body)).node:
            raise ValueError(
                f"{schema.name} node {self.node.name!r} has inputs or attributes that ONNX rejects"
            )
        return function


def _type_of(value: Value | None) -> bytes:
    message = NodeMessage().attribute.add().tp
    if value:
        shape = value.shape and tuple(n if isinstance(n, int) else None for n in value.shape)
        write_type(message, Port("", true_dtype(value), shape, value.container))
    data: bytes = message.SerializeToString()
    return data


def definition_of(node: Any, attributes: Mapping[str, Any], domain: str, opset: int) -> Definition | None:
    if domain not in ("", "ai.onnx.preview"):
        return None
    definitions = require("onnx.defs", extra="onnx")
    try:
        schema = definitions.get_schema(node.op_type, min(opset, 2**31 - 1), domain)
    except (definitions.SchemaError, TypeError):
        return None
    if not schema.has_function and not schema.has_context_dependent_function:
        return None
    name = node.name or next(filter(None, node.output), "")
    if not schema.min_input <= len(node.input) <= schema.max_input or "" in node.input[: schema.min_input]:
        counts = f"from {schema.min_input} to {schema.max_input}"
        raise ValueError(f"{schema.name} node {name!r} has the inputs {node.input[:]}, but takes {counts}")
    copy = NodeMessage(
        op_type=node.op_type, name=name, input=node.input[:], output=node.output[:], domain=domain
    )
    for key in attributes.keys() - schema.attributes.keys():
        raise ValueError(f"{schema.name} node {name!r} has the attribute {key}, which ONNX does not define")
    for key, described in schema.attributes.items():
        source = attributes.get(key, described.default_value)
        if (key in attributes and source.type != described.type.value) or (
            described.required and not source.type
        ):
            raise ValueError(
                f"{schema.name} node {name!r} needs its attribute {key} as {described.type.name.lower()}"
            )
        if source.type:
            copy.attribute.add().MergeFromString(source.SerializeToString())
            copy.attribute[-1].name = key
    return Definition(schema, opset, copy)
