"""Finds activations that exporters spell out, and fuses each into the step before it."""

from __future__ import annotations

import math

import numpy as np

from ..epilogue import HARDSIGMOID, NO_ACTIVATION, Activation
from ..ir import Graph, Node
from ..layer import Layer
from .rules import argument, either_order, for_each

_GATES = {Activation("sigmoid"): Activation("silu"), HARDSIGMOID: Activation("hardswish")}
_WITH_ACTIVATION = ("Add", "Sub", "Mul", "Div", "Affine", "InstanceNormalization", "GroupNormalization")


def _is_about(graph: Graph, name: str, value: float) -> bool:
    constant = graph.constants.get(name)
    return constant is not None and constant.ndim == 0 and math.isclose(constant.item(), value, rel_tol=1e-6)


def _without(graph: Graph, name: str, op: str, value: float) -> str | None:
    """`x`, where `name` is `op(x, value)`."""
    node = graph.producer(name, op)
    pairs = [] if node is None else either_order(node)[: 1 if op == "Div" else 2]
    return next((x for x, constant in pairs if _is_about(graph, constant, value)), None)


def _argument_of(graph: Graph, name: str | None, activation: Activation) -> str | None:
    node = graph.producer(name or "", "Activation")
    return node.inputs[0] if node is not None and node.attributes["activation"] == activation else None


def _gelu_argument(graph: Graph, node: Node) -> str | None:
    """`x`, where the node multiplies x, 0.5 and 1 + erf(x / sqrt(2)), in any order."""
    for inner_name, outer in either_order(node):
        inner = graph.producer(inner_name, "Mul")
        factors = [] if inner is None else [*inner.inputs, outer]
        for factor in factors if any(_is_about(graph, name, 0.5) for name in factors) else []:
            scaled = _argument_of(graph, _without(graph, factor, "Add", 1), Activation("erf")) or ""
            x = _without(graph, scaled, "Div", 2**0.5) or _without(graph, scaled, "Mul", 0.5**0.5)
            if x in factors:
                return x
    return None


def _match(graph: Graph, node: Node) -> tuple[str, Activation] | None:
    if node.op == "Clip":
        low, high = argument(graph, node, 1, "min", -math.inf), argument(graph, node, 2, "max", math.inf)
        bounds = [graph.constants.get(name) for name in node.inputs[1:] if name]
        typed = bool(node.attributes or bounds) and all(
            x is not None and x.dtype == np.float32 for x in bounds
        )
        if typed and isinstance(low, float) and isinstance(high, float):
            return node.inputs[0], Activation("clamp", min(low, high), high)
        return None
    for x, gate in either_order(node):
        for gating, gated in _GATES.items():
            if _argument_of(graph, gate, gating) == x:
                return x, gated
    gelu_of = _gelu_argument(graph, node)
    return None if gelu_of is None else (gelu_of, Activation("gelu"))


@for_each("Clip", "Mul")
def recognize_activations(graph: Graph, node: Node) -> None:
    """Clip with constant bounds, and SiLU, hard swish and GELU written as products."""
    found = _match(graph, node)
    if found is not None:
        graph.rewrite(node, "Activation", found[0], activation=found[1])


@for_each("Activation")
def fuse_activations(graph: Graph, node: Node) -> None:
    activation: Activation = node.attributes["activation"]
    source = graph.sole_producer(node.inputs[0], "Layer", *_WITH_ACTIVATION)
    if source is None or not activation.is_fusable:
        return
    if source.op != "Layer":
        if "activation" not in source.attributes:
            graph.absorb(node, source, activation=activation)
        return
    layer: Layer = source.attributes["layer"]
    if layer.activation == NO_ACTIVATION and not layer.is_exact:
        layer.activation = activation
        graph.absorb(node, source)
