"""Quantization. The QLinear operators expand to QDQ form, which lowering then puts on the 8-bit kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spec.narrow import NARROW, held_dtype, narrow_dtype, narrow_name
from ..._spec.types import FLOAT32, INT32, INT64, UINT8, DType
from ..builder import Builder
from ..graph import Value, Work
from ..holding import true_dtype
from ..registry import expansion, operator
from .host import host
from .products import convolution, matmul
from .windows import WINDOWED

_PRECISIONS = {1: None, 10: "float16", 16: "bfloat16"}  # By ONNX's numbers; the first is float32.


def _spread(add: Builder, values: Value, like: Value, **sharing: int) -> Value:
    """Scales or zero points, in float32, for each element of `like`."""
    values = add("Cast", values, to=FLOAT32)
    if values.shape == ():
        return values
    ones = add("Expand", np.ones((), UINT8), add("Shape", like))
    return add("DequantizeLinear", ones, values, **sharing)


def _divided(add: Builder, x: Value, scale: Value, precision: DType, **sharing: int) -> Value:
    x, scale = (add("Cast", each, to=precision) for each in (x, _spread(add, scale, x, **sharing)))
    return add("Cast", add("Cast", add("Div", x, scale), to=precision), to=FLOAT32)


@expansion("QuantizeLinear", choices={"precision": (0, *_PRECISIONS)}, knows_narrow=True)
def quantize(
    add: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    output_dtype: DType | None = None,
    saturate: int = 1,
    block_size: int = 0,
    precision: int = 0,
) -> Value:
    """Only a `precision` that is asked for is narrower than float32."""
    target = true_dtype(zero_point) if zero_point else output_dtype or UINT8
    if output_dtype is not None and output_dtype != target:
        raise TypeError(f"output_dtype is {output_dtype}, but the zero point is {target}")
    dtype, narrow, sharing = held_dtype(target), narrow_name(target), {"axis": axis, "block_size": block_size}
    if dtype.kind == "f" or _PRECISIONS.get(precision):
        rounding = _PRECISIONS.get(precision)
        x = _divided(add, x, scale, narrow_dtype(rounding) if rounding else FLOAT32, **sharing)
        scale = add("Expand", np.ones((), FLOAT32), add("Shape", scale))
    if narrow and dtype.kind == "f":
        if zero_point:  # Subtracting keeps the sign of a zero.
            zero = np.zeros((), FLOAT32)
            x = add("Sub", x, add("Sub", zero, _spread(add, zero_point, x, **sharing)))
        return add("Cast", x, to=target, saturate=saturate)

    attributes = {**sharing, "output_dtype": None if zero_point else dtype}
    work = Work("quantize", dtype, x.shape, {**sharing, "to": dtype})
    (result,) = add.node("QuantizeLinear", [x, scale, zero_point], attributes, work)
    if narrow:
        levels = 1 << NARROW[narrow].bits
        lowest = -levels // 2 if dtype.kind == "i" else 0
        result = add("Clip", result, np.array(lowest, dtype), np.array(lowest + levels - 1, dtype))
        result.narrow = narrow
    return result


@expansion("DequantizeLinear", knows_narrow=True)
def dequantize(
    add: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    output_dtype: DType | None = None,
    block_size: int = 0,
) -> Value:
    """A result of 16 bits is computed as float32, as every operator's is."""
    if output_dtype is not None and held_dtype(output_dtype) != FLOAT32:
        raise TypeError(f"output_dtype is {output_dtype}, but must be float32, float16 or bfloat16")
    narrow = scale.narrow if output_dtype is None else narrow_name(output_dtype)
    sharing = {"axis": axis, "block_size": block_size}
    work = Work("dequantize", FLOAT32, x.shape, sharing)
    (result,) = add.node("DequantizeLinear", [x, scale, zero_point], sharing, work)
    result.narrow = narrow if narrow in _PRECISIONS.values() else None
    return result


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
