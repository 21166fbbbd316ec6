"""Broadcasting arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..._spec.types import BOOL, Array, DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Size, Unknown, broadcast, is_never_negative


def _quotient(a: Size, b: Size) -> Size | None:
    """ONNX truncates where Python floors, so they agree only without signs."""
    return a // b if is_never_negative(a) and isinstance(b, int) and b > 0 else None


_ON_SIZES: dict[str, Callable[[Size, Size], Size | None]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _quotient,
}


def _elements(function: str, x: Value, y: Value) -> Iterator[Size | None]:
    first, second = x.numbers, y.numbers
    if x.dtype != y.dtype or not first or not second:
        raise Unknown
    for place in range(max(len(first), len(second))):
        a, b = first[place % len(first)], second[place % len(second)]
        yield None if a is None or b is None else _ON_SIZES[function](a, b)


def arithmetic(function: str, *operands: Value, dtype: DType | None = None) -> Work:
    return Work(
        "arithmetic",
        dtype or operands[0].dtype,
        lambda: broadcast(*(x.sizes for x in operands)),
        {"function": function},
        elements=functools.partial(_elements, function, *operands) if function in _ON_SIZES else None,
    )


def rounded(attribute: float) -> float:
    """A default becomes what a file would hold, a float32, which matters in float64."""
    return float(np.float32(attribute))


def number_like(x: Value, attribute: float) -> Array:
    return np.array(rounded(attribute)).astype(x.dtype)


def as_type(add: Builder, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else add("Cast", x, to=dtype)


def _register_unary(name: str, function: str = "", dtype: DType | None = None) -> None:
    operator(name)(lambda x: arithmetic(function or name.lower(), x, dtype=dtype))


def _register_binary(name: str, function: str = "", dtype: DType | None = None) -> None:
    operator(name)(lambda x, y: arithmetic(function or name.lower(), x, y, dtype=dtype))


for _name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Log", "Reciprocal", "Sqrt", "Log1p", "Expm1"):
    _register_unary(_name)
for _name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    _register_unary(_name)
_register_unary("Not", dtype=BOOL)
_register_unary("IsNaN", "is_nan", BOOL)
_register_unary("BitwiseNot", "bitwise_not")
for _name in ("And", "Or", "Xor"):
    _register_binary(f"Bitwise{_name}", f"bitwise_{_name.lower()}")
for _name in ("Add", "Sub", "Mul", "Div", "Pow", "PRelu"):
    _register_binary(_name)
for _name in ("Equal", "Less", "Greater", "And", "Or", "Xor"):
    _register_binary(_name, dtype=BOOL)
_register_binary("LessOrEqual", "less_or_equal", BOOL)
_register_binary("GreaterOrEqual", "greater_or_equal", BOOL)
operator("Max")(lambda x, *others: arithmetic("max", x, *others))
operator("Min")(lambda x, *others: arithmetic("min", x, *others))


@expansion("Sum")
def add_all(add: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(lambda total, term: add("Add", total, term), others, first)


@expansion("Mean")
def mean_of_all(add: Builder, first: Value, *others: Value) -> Value:
    return add("Div", add("Sum", first, *others), np.array(1 + len(others), first.dtype))


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Work:
    if detect_negative and detect_positive:
        return arithmetic("is_inf", x, dtype=BOOL)
    sought = np.array(np.inf if detect_positive else -np.inf if detect_negative else np.nan, x.dtype)
    return arithmetic("equal", x, dtype=BOOL)._replace(reads=[0, sought])


@operator("BitShift", choices={"direction": ("LEFT", "RIGHT")})
def bit_shift(x: Value, y: Value, *, direction: str) -> Work:
    return arithmetic(f"shift_{direction.lower()}", x, y)


@operator("Mod")
def modulo(x: Value, y: Value, *, fmod: int = 0) -> Work:
    return arithmetic("fmod" if fmod else "mod", x, y)


@operator("Where")
def where(condition: Value, x: Value, y: Value) -> Work:
    return Work("where", x.dtype, lambda: broadcast(condition.sizes, x.sizes, y.sizes))
