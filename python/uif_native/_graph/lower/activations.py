"""Activations that have a kernel, but no operator in most opsets."""

from __future__ import annotations

from ..._spec.activation import Activation
from ..builder import Builder
from ..graph import Value
from ..operators.activations import activation
from ..patterns import Named, Op
from .passes import PREPARE

X = Named("x")


@PREPARE.rule(Op("Mul", X, Op("Sigmoid", X)))
def silu(add: Builder, x: Value) -> Value:
    return add.step("Swish", [x], activation(x, Activation("silu")))
