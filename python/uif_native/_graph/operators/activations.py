"""Activations. Those of the kind "activation" can be fused into the step before them."""

from __future__ import annotations

import math

import numpy as np

from ..._spec.activation import RELU, Activation
from ..._spec.types import FLOAT32
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator


def activation(x: Value, function: Activation) -> Work:
    return Work("activation", x.dtype, x.shape, {"activation": function}, reads=[0])


def _formula(x: Value, name: str, alpha: float = 0.0) -> Work:
    return Work("formula", x.dtype, x.shape, {"formula": name, "alpha": alpha})


operator("Relu")(lambda x: activation(x, RELU))
operator("Sigmoid")(lambda x: activation(x, Activation("sigmoid")))
operator("HardSwish")(lambda x: activation(x, Activation("hardswish")))
operator("Tanh")(lambda x: activation(x, Activation("tanh")))
operator("Erf")(lambda x: _formula(x, "erf"))
operator("Exp")(lambda x: _formula(x, "exp"))
operator("Softplus")(lambda x: _formula(x, "softplus"))
operator("Mish")(lambda x: _formula(x, "mish"))


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Work:
    return activation(x, Activation("leaky_relu", alpha))


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Work:
    return activation(x, Activation("hardsigmoid", alpha, beta))


@operator("Gelu", choices={"approximate": ("none", "tanh")})
def gelu(x: Value, *, approximate: str = "none") -> Work:
    return activation(x, Activation("gelu" if approximate == "none" else "gelu_tanh"))


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Work:
    return _formula(x, "elu", alpha)


@expansion("Selu")
def selu(
    add: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return add("Mul", add("Elu", x, alpha=alpha), np.array(gamma, FLOAT32))


@expansion("Swish")
def swish(add: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return add("Mul", x, add("Sigmoid", x if alpha == 1 else add("Mul", x, np.array(alpha, FLOAT32))))


def _bound(value: Value | None, default: float) -> float | None:
    if value is None:
        return default
    is_plain = value.constant is not None and value.constant.size == 1 and value.dtype == FLOAT32
    return float(value.constant.item()) if is_plain and value.constant is not None else None


@operator("Clip", moved={"min": None, "max": None})
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Work:
    low, high = _bound(min, -math.inf), _bound(max, math.inf)
    if x.dtype != FLOAT32 or low is None or high is None:
        return Work("clip", x.dtype, x.shape)
    return activation(x, Activation("clamp", high if high < low else low, high))
