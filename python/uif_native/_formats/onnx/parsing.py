"""Takes a graph's nodes out of their messages, once, since every read of a field is slow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._graph.assembly import CALL
from ..._graph.errors import UnsupportedModelError
from ..._graph.registry import OPERATORS
from .definitions import Definition, definition_of
from .schema import ATTRIBUTE_TYPES, FunctionMessage

NEWEST_OPSET = 29
DEEPEST, MOST_CALLED_NODES = 48, 1_000_000
_DOMAINS = ("", "ai.onnx")


class ParsedNode(NamedTuple):
    op: str  # with its domain, unless that is the standard one
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # Tensors are still messages, and graphs are parsed.
    kinds: dict[str, str]  # of the attributes, as ONNX names them
    name: str
    # Of a call: one of the model's own functions, or ONNX's definition of an operator that we lack.
    callee: ParsedGraph | Definition | None = None


class ParsedGraph(NamedTuple):
    message: Any  # None for a function's body.
    nodes: list[ParsedNode]
    inputs: list[str]
    outputs: list[str]
    opset: int

    def with_bodies(self) -> list[ParsedGraph]:
        found = [self]
        for graph in found:
            for node in graph.nodes:
                if node.callee or "graph" in node.kinds.values():
                    found += (x for x in (node.callee, *node.attributes.values()) if type(x) is ParsedGraph)
        return found


def opsets_of(owner: Any) -> dict[str, int]:
    """Of a model or a function, by domain."""
    return {"" if x.domain in _DOMAINS else x.domain: x.version for x in reversed(owner.opset_import)}


def parse(model: Any) -> ParsedGraph:
    functions = {(x.domain, x.name, x.overload): x for x in map(_own_function, model.functions)}
    if functions:
        _check_calls(model.graph, functions)
    return _Parser(functions, {"": NEWEST_OPSET, **opsets_of(model)}, {}, 0).graph(model.graph)


def parse_definition(definition: Definition, function: Any) -> ParsedGraph:
    """`function` is the body that it gives for the inputs at hand."""
    given = {x.name: x for x in definition.node.attribute}
    scope: _Parser = definition.scope
    if not any(x.HasField("g") for x in given.values()):
        return _Parser({}, {"": scope.opsets[""]}, {}, 0).function(function, given)
    # The node's graph is copied into the body, and must mean what it did where it was written.
    del function.opset_import[:]
    return scope.function(function, scope.given)


def _own_function(function: Any) -> Any:
    """An `onnx` package that is older than the model lacks some fields."""
    return (
        function
        if type(function) is FunctionMessage
        else FunctionMessage.FromString(function.SerializeToString())
    )


def _key(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, getattr(node, "overload", "")


def _too_deep() -> ValueError:
    return ValueError(
        f"the model nests branches, loops and functions more than {DEEPEST} deep, or a function calls itself"
    )


def _check_calls(graph: Any, functions: Mapping[tuple[str, str, str], Any]) -> None:
    """A few functions that each call the next twice would stand for more nodes than any memory holds."""
    sizes: dict[tuple[str, str, str], int] = {}

    def count(nodes: Sequence[Any], depth: int, own: int) -> int:
        if depth > DEEPEST:
            raise _too_deep()
        total = own * len(nodes)
        for node in nodes:
            if (key := _key(node)) in functions:
                sizes[key] = sizes.get(key) or count(functions[key].node, depth + 1, 1)
                total += sizes[key]
            total += sum(count(x.g.node, depth + 1, own) for x in node.attribute if x.HasField("g"))
        return total

    if (total := count(graph.node, 0, 0)) > MOST_CALLED_NODES:
        raise ValueError(
            f"the model's functions stand for {total} nodes, and the limit is {MOST_CALLED_NODES}"
        )


class _Parser(NamedTuple):
    functions: Mapping[tuple[str, str, str], Any]
    opsets: Mapping[str, int]
    given: Mapping[str, Any]  # The attributes that a function's nodes may refer to.
    depth: int

    def graph(self, graph: Any) -> ParsedGraph:
        inputs, outputs = [x.name for x in graph.input], [x.name for x in graph.output]
        return ParsedGraph(graph, self._nodes(graph), inputs, outputs, self.opsets[""])

    def function(self, function: Any, given: Mapping[str, Any]) -> ParsedGraph:
        given = {**{x.name: x for x in function.attribute_proto}, **given}
        inside = self._replace(opsets={**self.opsets, **opsets_of(function)}, given=given)
        return ParsedGraph(
            None, inside._nodes(function), function.input[:], function.output[:], inside.opsets[""]
        )

    def _nodes(self, owner: Any) -> list[ParsedNode]:
        if self.depth > DEEPEST:
            raise _too_deep()
        inside = self._replace(depth=self.depth + 1)
        return [inside._node(node) for node in owner.node]

    def _attributes(self, node: Any) -> Iterator[tuple[str, Any]]:
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute.name, attribute
            elif attribute.ref_attr_name in self.given:
                yield attribute.name, self.given[attribute.ref_attr_name]

    def _node(self, node: Any) -> ParsedNode:
        domain, inputs, outputs = (
            "" if node.domain in _DOMAINS else node.domain,
            node.input[:],
            node.output[:],
        )
        op = f"{domain}.{node.op_type}" if domain else node.op_type
        title = str(node.name or next(filter(None, outputs), ""))
        messages = dict(self._attributes(node)) if node.attribute else {}
        if self.functions and _key(node) in self.functions:
            if any(x.HasField("g") for x in messages.values()):
                raise UnsupportedModelError.listing([f"function {op} with a graph as an attribute"])
            return ParsedNode(
                CALL, inputs, outputs, {}, {}, title, self.function(self.functions[_key(node)], messages)
            )
        attributes, kinds = {}, {}
        for name, attribute in messages.items():
            kinds[name], field = ATTRIBUTE_TYPES.get(attribute.type, ("another type", "type"))
            attributes[name] = self._value(kinds[name], getattr(attribute, field))
        is_lacking = op not in OPERATORS and op != "Constant"
        if is_lacking and (definition := definition_of(node, messages, domain, self.opsets.get(domain, 1))):
            return ParsedNode(
                CALL, inputs, outputs, attributes, kinds, title, definition._replace(scope=self)
            )
        return ParsedNode(op, inputs, outputs, attributes, kinds, title)

    def _value(self, kind: str, value: Any) -> Any:
        if kind in ("ints", "floats"):
            return value[:]
        if kind == "string":
            return value.decode(errors="replace")
        if kind == "strings":
            return [text.decode(errors="replace") for text in value]
        return self.graph(value) if kind == "graph" else value
