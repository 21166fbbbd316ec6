"""Activations. Those of the kind "activation" can be fused into the step before them."""

from __future__ import annotations

import math

from ..._spec.activation import RELU, Activation
from ..._spec.types import FLOAT32, FLOAT64
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from .arithmetic import as_type, number_like, rounded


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
    return activation(x, Activation("leaky_relu", rounded(alpha)))


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Work:
    return activation(x, Activation("hardsigmoid", rounded(alpha), rounded(beta)))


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
    return add("Mul", add("Elu", x, alpha=alpha), number_like(x, gamma))


@expansion("Swish")
def swish(add: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return add("Mul", x, add("Sigmoid", x if alpha == 1 else add("Mul", x, number_like(x, alpha))))


@expansion("Celu")
def celu(add: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return add("Elu", x)
    scale = number_like(x, alpha)
    scaled = add("Div", x, scale)
    curve = add("Elu", scaled) if alpha > 0 else add("Sub", add("Exp", scaled), number_like(x, 1))
    return add("Where", add("Less", x, number_like(x, 0)), add("Mul", curve, scale), x)


@expansion("Softsign")
def softsign(add: Builder, x: Value) -> Value:
    return add("Div", x, add("Add", add("Abs", x), number_like(x, 1)))


@expansion("ThresholdedRelu")
def thresholded_relu(add: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return add("Where", add("Greater", x, number_like(x, alpha)), x, number_like(x, 0))


@expansion("Shrink")
def shrink(add: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.kind == "f" else add("Cast", x, to=FLOAT64)
    shift, limit, zero = (number_like(real, number) for number in (bias, lambd, 0))
    upper = add("Where", add("Greater", real, limit), add("Sub", real, shift), zero)
    return as_type(add, add("Where", add("Less", real, -limit), add("Add", real, shift), upper), x.dtype)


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
