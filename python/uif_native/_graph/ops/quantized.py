"""Quantization. The QLinear operators expand to QDQ form, which passes then put on the 8-bit kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..epilogue import NO_ACTIVATION, Activation, Quantization, is_8_bit
from ..geometry import CONV_ATTRIBUTES
from ..ir import Array
from ..registry import Expander, expansion, operator
from ..tensor import Tensor
from ..window import AUTO_PADS
from .arithmetic import broadcast_output, elementwise, require_float32
from .shapes import along_axis

INT32, UINT8 = np.dtype(np.int32), np.dtype(np.uint8)


def _native_pair(scale: Tensor, zero_point: Tensor) -> tuple[float, int] | None:
    """The parameters as the kernels take them, if they are known and hold for a whole 8-bit tensor."""
    if not is_8_bit(zero_point.dtype) or not all(x.is_constant and x.size == 1 for x in (scale, zero_point)):
        return None
    return (scale.value.item(), zero_point.value.item()) if 0 < scale.value.item() < np.inf else None


def _round_and_saturate(x: Array, scale: Array, zero_point: Array) -> Any:
    limits = np.iinfo(zero_point.dtype)
    return np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)


# `saturate` concerns only the 8-bit float types, which are refused as types.
@operator("QuantizeLinear", choices={"block_size": (0,), "precision": (0, 1)})
def quantize(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: np.dtype[Any] | None = None,
    saturate: int = 1,
    block_size: int = 0,
    precision: int = 0,
) -> Tensor:
    zero_point = zero_point or Tensor.of(np.zeros((), output_dtype or UINT8))
    pair = _native_pair(scale, zero_point)
    if pair is None or x.dtype != np.float32:
        parameters = [along_axis(b, values, x, axis=axis) for values in (scale, zero_point)]
        return elementwise(b, _round_and_saturate, x, *parameters, dtype=zero_point.dtype)
    out = b.output(x.shape, zero_point.dtype, x.order)
    b.emit(kernels.quantize, x, out, pair)
    return out


# `output_dtype` is float32 or float16, which is computed as float32.
@operator("DequantizeLinear", choices={"block_size": (0,)})
def dequantize(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: np.dtype[Any] | None = None,
    block_size: int = 0,
) -> Tensor:
    zero_point = zero_point or Tensor.of(np.zeros((), x.dtype))
    if zero_point.dtype != x.dtype:
        raise TypeError(f"the zero point is {zero_point.dtype}, but the data is {x.dtype}")
    pair = _native_pair(scale, zero_point)
    if pair is None:
        parameters = [along_axis(b, values, x, axis=axis) for values in (scale, zero_point)]
        return elementwise(b, lambda q, s, z: (q.astype(np.float32) - z) * s, x, *parameters, dtype="float32")
    out = b.output(x.shape, np.float32, x.order)
    b.emit(kernels.dequantize, x, out, pair)
    return out


@operator("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(b: Builder, x: Tensor) -> list[Tensor]:
    require_float32(x)
    bounds = b.glue(
        lambda values: (values.min(initial=0), values.max(initial=0)), [x], b.empty((2,), x.dtype)
    )
    scale = b.glue(lambda ends: (ends[1] - ends[0]) / 255 or 1, [bounds], b.empty((), x.dtype))
    zero_point = b.glue(
        lambda ends, s: np.rint(-ends[0] / s).clip(0, 255), [bounds, scale], b.empty((), UINT8)
    )
    return [quantize(b, x, scale, zero_point), scale, zero_point]


@operator("QuantizedBinary")
def quantized_binary(
    b: Builder,
    x: Tensor,
    y: Tensor,
    *,
    operation: str,
    quantized: tuple[Quantization, Quantization, Quantization],
    activation: Activation = NO_ACTIVATION,
) -> Tensor:
    out = broadcast_output(b, quantized[2].dtype, x, y)
    operands = (x.broadcast(out.shape), y.broadcast(out.shape))
    pairs = [quantization.pair for quantization in quantized]
    b.emit(
        kernels.quantized_binary,
        operation,
        *operands,
        out,
        *pairs,
        activation,
        out=out,
        may_overwrite=operands,
    )
    return out


@operator("Lookup")
def lookup(b: Builder, x: Tensor, *, table: Array) -> Tensor:
    out = b.output(x.shape, table.dtype, x.order)
    b.emit(kernels.lookup, x, table, out, out=out, may_overwrite=(x,))
    return out


@expansion("QLinearConv", choices=AUTO_PADS, attributes=CONV_ATTRIBUTES)
def quantized_conv(add: Expander, *inputs: str, **geometry: Any) -> str:
    x, w, y, bias = inputs[:3], inputs[3:6], inputs[6:8], inputs[8:]
    operands = [add("DequantizeLinear", *x), add("DequantizeLinear", *w, axis=0)]
    if any(bias):
        operands.append(add("DequantizeLinear", *bias, add("Mul", x[1], w[1]), axis=0))
    return add("QuantizeLinear", add("Conv", *operands, **geometry), *y)


@expansion("QLinearMatMul")
def quantized_matmul(add: Expander, *inputs: str) -> str:
    a, b = add("DequantizeLinear", *inputs[:3], axis=-2), add("DequantizeLinear", *inputs[3:6], axis=-1)
    return add("QuantizeLinear", add("MatMul", a, b), *inputs[6:], axis=-2)


def _exact_product(
    add: Expander, product: Callable[[str, str], str], x: str, w: str, x_zero: str, w_zero: str, w_axis: int
) -> str:
    """product(x - x_zero, w - w_zero) by linearity, so that the kernels see plain 8-bit operands.

    The products with an all-ones `x` are computed once, when the plan is made.
    """

    def without_zero(total: str, of_ones: Callable[[], str], zero: str, axis: int) -> str:
        if add.is_zero(zero):
            return total
        spread = add("AlongAxis", add("Cast", zero, to=INT32), total, axis=axis)
        return add("Sub", total, add("Mul", of_ones(), spread))

    def by_weights(left: str) -> str:
        return without_zero(product(left, w), lambda: product(left, add("OnesLike", w)), w_zero, w_axis)

    return without_zero(by_weights(x), lambda: by_weights(add("OnesLike", x)), x_zero, -2)


@expansion("ConvInteger", choices=AUTO_PADS, attributes=CONV_ATTRIBUTES)
def integer_conv(add: Expander, *inputs: str, **geometry: Any) -> str:
    x, w, x_zero, w_zero = (*inputs, "", "")[:4]

    def product(left: str, right: str) -> str:
        return add("Conv", left, right, **geometry)

    return _exact_product(add, product, x, w, x_zero, w_zero, 1)


@expansion("MatMulInteger")
def integer_matmul(add: Expander, a: str, b: str, a_zero: str = "", b_zero: str = "") -> str:
    return _exact_product(add, lambda left, right: add("MatMul", left, right), a, b, a_zero, b_zero, -1)
