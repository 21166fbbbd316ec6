"""Broadcasting arithmetic: native for float32, NumPy for the integers that describe shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..epilogue import NO_ACTIVATION, RELU, Activation, is_8_bit
from ..ir import Array
from ..registry import Expander, expansion, operator
from ..tensor import Tensor, channels_last_order


def require_float32(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != np.float32:
            raise TypeError(f"this operator needs float32, not {tensor.dtype}")


def broadcast_output(b: Builder, dtype: npt.DTypeLike, *operands: Tensor) -> Tensor:
    """The result of an elementwise operation, laid out as its full-sized operands are."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    orders = [x.order for x in operands if x.shape == shape and not x.is_constant]
    preferred = channels_last_order(len(shape))
    return b.output(shape, dtype, orders[0] if orders and preferred not in orders else preferred)


def elementwise(b: Builder, function: Callable[..., Any], *operands: Tensor, dtype: Any = None) -> Tensor:
    return b.glue(function, operands, broadcast_output(b, dtype or operands[0].dtype, *operands))


@operator("Activation")
def activate(b: Builder, x: Tensor, *, activation: Activation) -> Tensor:
    if x.dtype != np.float32 and activation == RELU:
        return elementwise(b, lambda values: np.maximum(values, 0), x)
    if x.dtype == np.float64 and activation.kind == "sqrt":
        return elementwise(b, np.sqrt, x)
    require_float32(x)
    out = b.output(x.shape, x.dtype, x.order)
    b.emit(kernels.unary, x, out, activation, out=out, may_overwrite=(x,), algorithm=lambda: activation.title)
    return out


def _divide(x: Array, y: Array) -> Any:
    # ONNX truncates an integer quotient, where NumPy floors it.
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}


def binary(b: Builder, op: str, x: Tensor, y: Tensor, activation: Activation = NO_ACTIVATION) -> Tensor:
    if x.dtype != y.dtype:
        raise TypeError(f"the operands must have one type, not {x.dtype} and {y.dtype}")
    if x.dtype != np.float32:
        result = elementwise(b, _BINARY[op], x, y)
        return result if activation == NO_ACTIVATION else activate(b, result, activation=activation)
    out = broadcast_output(b, x.dtype, x, y)
    operands = (x.broadcast(out.shape), y.broadcast(out.shape))
    b.emit(kernels.binary, op, *operands, out, activation, out=out, may_overwrite=operands)
    return out


def scalar(value: float) -> Tensor:
    return Tensor.of(np.float32(value))


def _register_binary(name: str, op: str) -> None:
    @operator(name)
    def run(b: Builder, x: Tensor, *others: Tensor, activation: Activation = NO_ACTIVATION) -> Tensor:
        for y in others:
            x = binary(b, op, x, y, activation)
        return x


def _register_glue(name: str, function: Callable[..., Any], dtype: Any = None) -> None:
    operator(name)(lambda b, *operands: elementwise(b, function, *operands, dtype=dtype))


for _name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu"):
    _register_binary(_name, _name.lower())

_SAME_TYPE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Log": np.log,
    "Reciprocal": np.reciprocal,
}
_BOOLEAN: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
}
for _name, _function in (_SAME_TYPE | _BOOLEAN).items():
    _register_glue(_name, _function, bool if _name in _BOOLEAN else None)


@expansion("Sum")
def add_all(add: Expander, *terms: str) -> str:
    return functools.reduce(lambda total, term: add("Add", total, term), terms)


@operator("Pow")
def power(b: Builder, x: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.is_constant and exponent.size == 1 and exponent.rank <= x.rank
    if known and exponent.value.item() in (2, 3):  # As in normalisations and GELU, written out.
        square = binary(b, "mul", x, x)
        return square if exponent.value.item() == 2 else binary(b, "mul", square, x)
    return elementwise(b, np.power, x, exponent)


@operator("Mod")
def modulo(b: Builder, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return elementwise(b, np.fmod if fmod else np.mod, x, y)


@operator("Where")
def where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise(b, np.where, condition, x, y, dtype=x.dtype)


# `saturate` and `round_mode` concern only the 8-bit float types, which are refused as types.
@operator("Cast")
def cast(b: Builder, x: Tensor, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.dtype == to:
        return x
    out = broadcast_output(b, to, x)
    if not is_8_bit(x.dtype) or to != np.float32:
        return b.glue(lambda values: values, [x], out)
    b.emit(kernels.dequantize, x, out, (1.0, 0))  # Raw pixels.
    return out


@operator("CastLike", shape_only=["like"])
def cast_like(b: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(b, x, to=like.dtype)
