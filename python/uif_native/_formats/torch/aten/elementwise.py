"""Activations, arithmetic, comparisons and logic, with PyTorch's promotion of types."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...._spec.types import BOOL, FLOAT32
from ..draft import TYPES, Draft, Number, Value, need, type_of
from .table import TRANSLATIONS, Translation, aten, general

_OF_FLOATS = {
    **{"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "silu": "Swish", "mish": "Mish"},
    **{"hardswish": "HardSwish", "erf": "Erf", "exp": "Exp", "log": "Log", "sqrt": "Sqrt"},
    **{"reciprocal": "Reciprocal", "sin": "Sin", "cos": "Cos", "floor": "Floor", "ceil": "Ceil"},
    "_prelu_kernel": "PRelu",
}
_OF_NUMBERS = {
    **{"neg": "Neg", "abs": "Abs", "maximum": "Max", "minimum": "Min"},
    **{"div.Tensor": "Div", "div.Scalar": "Div", "true_divide.Tensor": "Div"},
}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _arithmetic(add: Draft, op: str, *operands: Number) -> str:
    """In the result's type."""
    dtype = type_of(add.result)
    need(dtype == FLOAT32 if op in _OF_FLOATS.values() else dtype != BOOL)
    return add(op, *map(add.cast, operands))


def _register_arithmetic(name: str, op: str) -> None:
    general(name)(lambda add, *operands: _arithmetic(add, op, *operands))


for _name, _op in (_OF_FLOATS | _OF_NUMBERS).items():
    _register_arithmetic(_name, _op)


def _sum(add: Draft, op: str, x: Number, y: Number, alpha: Number) -> str:
    if alpha == 1:
        return _arithmetic(add, op, x, y)
    return add(op, add.cast(x), _arithmetic(add, "Mul", y, alpha))


general("add.Tensor", "add.Scalar")(lambda add, x, y, alpha=1: _sum(add, "Add", x, y, alpha))
general("sub.Tensor", "sub.Scalar")(lambda add, x, y, alpha=1: _sum(add, "Sub", x, y, alpha))
general("rsub.Tensor", "rsub.Scalar")(lambda add, x, y, alpha=1: _sum(add, "Sub", y, x, alpha))
general("rsqrt")(lambda add, x: add("Div", add.cast(1), _arithmetic(add, "Sqrt", x)))
aten("hardsigmoid")(lambda add, x: add("HardSigmoid", x, alpha=1 / 6))
aten("leaky_relu")(lambda add, x, negative_slope=0.01: add("LeakyRelu", x, alpha=float(negative_slope)))
aten("gelu")(lambda add, x, approximate="none": add("Gelu", x, approximate=approximate))
aten("isnan")(lambda add, x: add("IsNaN", x))


@general("mul.Tensor", "mul.Scalar")
def multiply(add: Draft, x: Number, y: Number) -> str:
    return add("And" if type_of(add.result) == BOOL else "Mul", add.cast(x), add.cast(y))


@general("pow.Tensor_Scalar", "pow.Scalar", "pow.Tensor_Tensor")
def power(add: Draft, x: Number, exponent: Number) -> str:
    need(type_of(add.result) == FLOAT32)
    if exponent in (0.5, -0.5):  # PyTorch takes a root, which differs from a power at -0 and -inf.
        root = add("Sqrt", add.cast(x))
        return root if exponent == 0.5 else add("Div", add.cast(1), root)
    return _arithmetic(add, "Pow", x, exponent)


@aten("remainder.Scalar", any_tensor=True)
def remainder(add: Draft, x: Value, divisor: Number) -> str:
    """A divisor that could be zero is left to PyTorch, which raises."""
    need(x.dtype.kind == "i" and type(divisor) is int and divisor > 0)
    return add("Mod", x, add.cast(divisor))


@aten("floor_divide", "div.Tensor_mode", "div.Scalar_mode", any_tensor=True)
def floor_divide(add: Draft, x: Value, divisor: Number, rounding_mode: str | None = "floor") -> str:
    need(rounding_mode == "floor" and isinstance(x, Value))
    return add("Div", add("Sub", x, remainder(add, x, divisor)), add.cast(divisor))


@general("clamp")
def clamp(add: Draft, x: Value, min: Number | None = None, max: Number | None = None) -> str:
    need(type_of(add.result) != BOOL)
    # A bound of NaN makes PyTorch's whole result NaN.
    need(not any(b.dtype.kind == "f" if isinstance(b, Value) else b and math.isnan(b) for b in (min, max)))
    return add("Clip", *(None if each is None else add.cast(each) for each in (x, min, max)))


aten("hardtanh")(lambda add, x, min_val=-1, max_val=1: clamp(add, x, min_val, max_val))
general("clamp_min")(lambda add, x, min: clamp(add, x, min))
general("clamp_max")(lambda add, x, max: clamp(add, x, None, max))


@aten("elu")
def elu(add: Draft, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    need(scale == input_scale == 1)
    return add("Elu", x, alpha=float(alpha))


def _compare(add: Draft, op: str, x: Value, y: Number) -> str:
    def stand_in(operand: Number) -> Any:
        if not isinstance(operand, Value):
            return operand
        return operand.example if operand.is_tensor else 0 if operand.dtype.kind == "i" else 0.0

    common = torch.result_type(stand_in(x), stand_in(y))
    need(common in TYPES and (common != torch.bool or op == "Equal"))
    return add(op, add.cast(x, TYPES[common]), add.cast(y, TYPES[common]))


def _register_comparison(name: str, op: str) -> None:
    general(f"{name}.Tensor", f"{name}.Scalar")(lambda add, x, y: _compare(add, op, x, y))


for _name, _op in _COMPARISONS.items():
    _register_comparison(_name, _op)
general("ne.Tensor", "ne.Scalar")(lambda add, x, y: add("Not", _compare(add, "Equal", x, y)))


def _register_logic(op: str, *overloads: str) -> None:
    @general(f"logical_{op.lower()}", *(f"bitwise_{op.lower()}.{overload}" for overload in overloads))
    def translate(add: Draft, *operands: Number) -> str:
        need(type_of(add.result) == BOOL)
        return add(op, *map(add.cast, operands))


_register_logic("Not", "default")
for _op in ("And", "Or", "Xor"):
    _register_logic(_op, "Tensor", "Scalar")


@general("where.self")
def where(add: Draft, condition: Value, x: Number, y: Number) -> str:
    return add("Where", add.cast(condition, BOOL), add.cast(x), add.cast(y))


general("masked_fill.Scalar", "masked_fill.Tensor")(lambda add, x, mask, fill: where(add, mask, fill, x))


@aten("_to_copy", any_tensor=True)
def convert(add: Draft, x: Value, **options: Any) -> str:
    need(not options.get("pin_memory"))
    return str(add.cast(x))


TRANSLATIONS[torch.ops.prims.convert_element_type.default] = Translation(
    lambda add, x, dtype: convert(add, x), any_tensor=True
)
