"""Takes a graph's nodes out of their messages, once, since every read of a field is slow."""

from __future__ import annotations

from typing import Any, NamedTuple

from .schema import ATTRIBUTE_TYPES

_DOMAINS = ("", "ai.onnx")
NEWEST_OPSET = 29


class ParsedNode(NamedTuple):
    op: str  # with its domain, unless that is the standard one
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # Tensors are still messages, and graphs are parsed.
    kinds: dict[str, str]  # of the attributes, as ONNX names them
    name: str


class ParsedGraph(NamedTuple):
    message: Any
    nodes: list[ParsedNode]

    def with_branches(self) -> list[ParsedGraph]:
        found = [self]
        for graph in found:
            for node in graph.nodes:
                if node.op == "If":
                    found += (x for x in node.attributes.values() if isinstance(x, ParsedGraph))
        return found


def opset_of(model: Any) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), NEWEST_OPSET)


def parse(graph: Any) -> ParsedGraph:
    return ParsedGraph(graph, [_parse_node(node) for node in graph.node])


def _parse_node(node: Any) -> ParsedNode:
    attributes, kinds = {}, {}
    for attribute in node.attribute:
        name = attribute.name
        kind, field = ATTRIBUTE_TYPES.get(attribute.type, ("another type", "type"))
        value = getattr(attribute, field)
        if kind in ("ints", "floats"):
            value = value[:]
        elif kind == "string":
            value = value.decode(errors="replace")
        elif kind == "strings":
            value = [text.decode(errors="replace") for text in value]
        elif kind == "graph":
            value = parse(value)
        attributes[name], kinds[name] = value, kind
    op = node.op_type if node.domain in _DOMAINS else f"{node.domain}.{node.op_type}"
    outputs = node.output[:]
    return ParsedNode(
        op, node.input[:], outputs, attributes, kinds, str(node.name or next(iter(outputs), ""))
    )
