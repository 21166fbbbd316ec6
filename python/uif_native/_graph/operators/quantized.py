"""Quantization. The QLinear operators expand to QDQ form, which lowering then puts on the 8-bit kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spec.types import FLOAT32, INT32, INT64, UINT8, DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from .host import host
from .products import convolution, matmul
from .windows import WINDOWED


# `saturate` concerns only the 8-bit float types, which are refused as types.
@operator("QuantizeLinear", choices={"block_size": (0,), "precision": (0, 1)})
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    output_dtype: DType | None = None,
    saturate: int = 1,
    block_size: int = 0,
    precision: int = 0,
) -> Work:
    dtype = zero_point.dtype if zero_point else output_dtype or UINT8
    return Work("quantize", dtype, x.shape, {"axis": axis, "to": dtype})


# `output_dtype` is float32 or float16, which is computed as float32.
@operator("DequantizeLinear", choices={"block_size": (0,)})
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    output_dtype: DType | None = None,
    block_size: int = 0,
) -> Work:
    return Work("dequantize", FLOAT32, x.shape, {"axis": axis})


@operator("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(x: Value) -> Work:
    return Work("quantize_to_range", UINT8, x.shape, further=[(FLOAT32, ()), (UINT8, ())])


@expansion("QLinearConv", **WINDOWED)
def quantized_conv(
    add: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Value:
    operands = [
        add("DequantizeLinear", x, x_scale, x_zero),
        add("DequantizeLinear", w, w_scale, w_zero, axis=0),
    ]
    if bias:
        operands.append(add("DequantizeLinear", bias, add("Mul", x_scale, w_scale), axis=0))
    return add("QuantizeLinear", add("Conv", *operands, group=group, **window), y_scale, y_zero)


@expansion("QLinearMatMul")
def quantized_matmul(
    add: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    left = add("DequantizeLinear", a, a_scale, a_zero, axis=-2)
    right = add("DequantizeLinear", b, b_scale, b_zero, axis=-1)
    return add("QuantizeLinear", add("MatMul", left, right), y_scale, y_zero, axis=-2)


@operator("ConvInteger", **WINDOWED)
def integer_conv(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Work:
    return convolution(x, w, group=group, **window)._replace(reads=[0, 1, None, 2, 3])


def _multiply_exactly(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    by_row = 0 if a_zero is None else a_zero[:, None] if a_zero.ndim == 1 < a.ndim else a_zero
    return np.asarray(
        (a.astype(INT64) - by_row) @ (b.astype(INT64) - (0 if b_zero is None else b_zero)), INT32
    )


@operator("MatMulInteger")
def integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Work:
    work = matmul(a, b)
    if (a_zero and a_zero.shape not in ((), (1,))) or (b_zero and (b_zero.shape is None or b_zero.rank > 1)):
        # The kernels take no zero point for each row, or for each matrix of a batch.
        return host(_multiply_exactly, INT32, work.shape)
    return work._replace(reads=[0, 1, None, 2, 3])
