"""ONNX Runtime's own 8-bit operators, in terms of the standard ones, which lowering keeps in 8 bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._spec.types import FLOAT32, INT32, INT64, DType
from ..builder import Builder, Input
from ..graph import Value
from ..registry import expansion
from .quantized import quantized_conv
from .windows import WINDOWED


# An input that follows an optional one has a default too. The standard operators refuse its absence.
def _real(add: Builder, x: Input, scale: Input, zero_point: Input, axis: int = 1) -> Value:
    return add("DequantizeLinear", x, scale, zero_point, axis=axis)


def _quantized(add: Builder, x: Value, scale: Input, zero_point: Value | None, dtype: DType) -> Value:
    return add("QuantizeLinear", x, scale, zero_point or np.zeros((), dtype))


def _on_channels_first(add: Builder, x: Value, rank: int, work: Callable[[Value], Value]) -> Value:
    """For a channels-last image. Both transposes are only views."""
    result = work(add("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)]))
    return add("Transpose", result, perm=[0, *range(2, rank), 1])


@expansion("com.microsoft.QuantizeLinear", knows_narrow=True)
def quantize(add: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return add("QuantizeLinear", x, scale, zero, axis=axis)


@expansion("com.microsoft.DequantizeLinear", knows_narrow=True)
def dequantize(add: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return _real(add, x, scale, zero, axis)


def _register_arithmetic(op: str) -> None:
    @expansion(f"com.microsoft.QLinear{op}")
    def arithmetic(
        add: Builder,
        a: Value,
        a_scale: Value,
        a_zero: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
    ) -> Value:
        result = add(op, _real(add, a, a_scale, a_zero), _real(add, b, b_scale, b_zero))
        return _quantized(add, result, y_scale, y_zero, a.dtype)


def _register_unary(op: str, **attributes: str) -> None:
    @expansion(f"com.microsoft.QLinear{op}", more_attributes=attributes)
    def unary(
        add: Builder,
        x: Value,
        x_scale: Value,
        x_zero: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
        **given: Any,
    ) -> Value:
        return _quantized(add, add(op, _real(add, x, x_scale, x_zero), **given), y_scale, y_zero, x.dtype)


_register_arithmetic("Add")
_register_arithmetic("Mul")
_register_unary("Sigmoid")
_register_unary("LeakyRelu", alpha="float")
_register_unary("ReduceMean", axes="Sequence[int]", keepdims="int")


@expansion("com.microsoft.QLinearSoftmax")
def softmax(
    add: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real = _real(add, x, x_scale, x_zero)
    result = (
        add("FlatSoftmax", real, op="Softmax", axis=axis) if opset < 13 else add("Softmax", real, axis=axis)
    )
    return _quantized(add, result, y_scale, y_zero, x.dtype)


@expansion("com.microsoft.QLinearWhere")
def where(
    add: Builder,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    result = add("Where", condition, _real(add, a, a_scale, a_zero), _real(add, b, b_scale, b_zero))
    return add("QuantizeLinear", result, y_scale, y_zero)


@expansion("com.microsoft.QLinearConcat")
def concatenate(add: Builder, y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    if not triples or len(triples) % 3:
        raise ValueError(f"each part takes a scale and a zero point, but {len(triples)} inputs describe them")
    parts = [add("DequantizeLinear", *triples[first : first + 3]) for first in range(0, len(triples), 3)]
    return add("QuantizeLinear", add("Concat", *parts, axis=axis), y_scale, y_zero)


@expansion("com.microsoft.QLinearAveragePool", **WINDOWED)
def average_pool(
    add: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    channels_last: int = 0,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **window: Any,
) -> Value:
    window |= {"kernel_shape": kernel_shape, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}

    def pool(image: Value) -> Value:
        result = add("AveragePool", _real(add, image, x_scale, x_zero), **window)
        return _quantized(add, result, y_scale, y_zero, x.dtype)

    return _on_channels_first(add, x, len(kernel_shape) + 2, pool) if channels_last else pool(x)


@expansion("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(
    add: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    def pool(image: Value) -> Value:
        result = add("GlobalAveragePool", _real(add, image, x_scale, x_zero))
        return add("QuantizeLinear", result, y_scale, y_zero)

    if not channels_last:
        return pool(x)
    if x.shape is not None:
        return _on_channels_first(add, x, x.rank, pool)
    one = np.ones((), INT64)
    axes = add("Range", one, add("Sub", add("Size", add("Shape", x)), one), one)
    return add("QuantizeLinear", add("ReduceMean", _real(add, x, x_scale, x_zero), axes), y_scale, y_zero)


@expansion("com.microsoft.NhwcMaxPool", **WINDOWED)
def max_pool(
    add: Builder, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, **window: Any
) -> Value:
    window |= {"kernel_shape": kernel_shape, "ceil_mode": ceil_mode}
    return _on_channels_first(add, x, len(kernel_shape) + 2, lambda image: add("MaxPool", image, **window))


@expansion("com.microsoft.QLinearConv", **WINDOWED)
def convolve(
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
    channels_last: int = 0,
    group: int = 1,
    **window: Any,
) -> Value:
    def standard(image: Value) -> Value:
        inputs = (image, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
        return quantized_conv(add, *inputs, group=group, **window)

    if not channels_last:
        return standard(x)
    shape = w.shape or x.shape
    if shape is None:
        raise ValueError("with channels_last, the model must declare the rank of its input or its weights")
    return _on_channels_first(add, x, len(shape), standard)


@expansion("com.microsoft.QGemm")
def gemm(
    add: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (add("Transpose", x, perm=[1, 0]) if flips else x for x, flips in ((a, transA), (b, transB)))
    b_scale = add("Mul", b_scale, np.array(alpha, FLOAT32))
    result = add("MatMul", _real(add, a, a_scale, a_zero), _real(add, b, b_scale, b_zero))
    if c:
        result = add("Add", result, add("Mul", add("Cast", c, to=FLOAT32), add("Mul", a_scale, b_scale)))
    return _quantized(add, result, y_scale, y_zero, a.dtype) if y_scale else result


@expansion("com.microsoft.MatMulIntegerToFloat")
def multiply_to_float(
    add: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = add("Cast", add("MatMulInteger", a, b, a_zero, b_zero), to=FLOAT32)
    result = add("Mul", sums, add("Mul", a_scale, b_scale))
    return add("Add", result, bias) if bias else result


@expansion("com.microsoft.DynamicQuantizeMatMul")
def quantize_and_multiply(
    add: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    integers, a_scale, a_zero = add.outputs_of("DynamicQuantizeLinear", [a], {}, 3)
    return multiply_to_float(add, integers, b, a_scale, b_scale, a_zero, b_zero, bias)


@expansion("com.microsoft.MatMulInteger16")
def multiply_words(add: Builder, a: Value, b: Value) -> Value:
    dtype = np.dtype(np.uint32) if a.dtype.kind == b.dtype.kind == "u" else INT32
    return add("MatMul", add("Cast", a, to=dtype), add("Cast", b, to=dtype))
