"""Activations. Each becomes an Activation node, the one form that the fusing passes have to know."""

from __future__ import annotations

import math

import numpy as np

from ..builder import Builder
from ..epilogue import HARDSIGMOID, RELU, Activation
from ..registry import Expander, expansion, operator
from ..tensor import Tensor
from .arithmetic import binary

_PLAIN = {
    "Relu": RELU,
    "Sigmoid": Activation("sigmoid"),
    "HardSwish": Activation("hardswish"),
    "Tanh": Activation("tanh"),
    "Erf": Activation("erf"),
    "Exp": Activation("exp"),
    "Sqrt": Activation("sqrt"),
    "Softplus": Activation("softplus"),
    "Mish": Activation("mish"),
}


def _register_plain(name: str, activation: Activation) -> None:
    expansion(name)(lambda add, x: add("Activation", x, activation=activation))


for _name, _activation in _PLAIN.items():
    _register_plain(_name, _activation)


@expansion("LeakyRelu")
def leaky_relu(add: Expander, x: str, *, alpha: float = 0.01) -> str:
    return add("Activation", x, activation=Activation("leaky_relu", alpha))


@expansion("Elu")
def elu(add: Expander, x: str, *, alpha: float = 1.0) -> str:
    return add("Activation", x, activation=Activation("elu", alpha))


@expansion("Selu")
def selu(
    add: Expander, x: str, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> str:
    return add("Mul", elu(add, x, alpha=alpha), np.array(gamma, np.float32))


@expansion("HardSigmoid")
def hard_sigmoid(add: Expander, x: str, *, alpha: float = 0.2, beta: float = 0.5) -> str:
    usual = math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5
    return add("Activation", x, activation=HARDSIGMOID if usual else Activation("hardsigmoid", alpha, beta))


@expansion("Gelu", choices={"approximate": ("none", "tanh")})
def gelu(add: Expander, x: str, *, approximate: str = "none") -> str:
    return add("Activation", x, activation=Activation("gelu" if approximate == "none" else "gelu_tanh"))


@expansion("Swish")
def swish(add: Expander, x: str, *, alpha: float = 1.0) -> str:
    return add("Mul", x, add("Sigmoid", x if alpha == 1 else add("Mul", x, np.array(alpha, np.float32))))


@operator("Clip")
def clip(b: Builder, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """Constant float32 bounds, the usual case, never get here: a pass makes them an Activation."""
    for op, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = binary(b, op, x, b.reshape(bound, ()))
    return x
