"""Convolutions and matrix products. With constant weights, a pass turns each into a Layer node."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import uif_native as uif

from ..builder import Builder, Call
from ..epilogue import NO_ACTIVATION, is_8_bit
from ..geometry import CONV_ATTRIBUTES, TransposedConvolution, convolution
from ..ir import Array
from ..layer import Layer, Weights
from ..registry import Expander, expansion, operator
from ..tensor import Tensor, channels_last_order
from ..window import AUTO_PADS
from .arithmetic import activate, binary, scalar
from .quantized import dequantize, quantize


@operator("Layer")
def prepared(b: Builder, x: Tensor, residual: Tensor | None = None, *, layer: Layer) -> Tensor:
    if residual is None or layer.accepts_residual(x, residual):
        return layer.emit(b, x, residual)
    if layer.residual:
        scale, zero_point, dtype = layer.residual
        residual = dequantize(b, residual, scalar(scale), Tensor.of(dtype.type(zero_point)))
    result = binary(b, "add", layer.emit(b, x, finish=False), residual)
    if layer.activation != NO_ACTIVATION:
        result = activate(b, result, activation=layer.activation)
    if layer.output:
        scale, zero_point, dtype = layer.output
        result = quantize(b, result, scalar(scale), Tensor.of(dtype.type(zero_point)))
    return result


def _register_convolution(name: str, transposed: bool, attributes: tuple[str, ...]) -> None:
    @operator(name, choices=AUTO_PADS, attributes=attributes)
    def convolve(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
        """For weights that the model computes or is fed: they are packed again in every run."""
        geometry, node = convolution(weight.shape, transposed, **given), b.node

        def run(source: Array, weights: Array, biases: Array | None) -> Array:
            layer = Layer(geometry, Weights(weights), biases)
            layer.pack()
            return layer.emit(Builder(node, eager=True), Tensor.of(source)).value

        out = Tensor.dense(geometry.output_shape(x.shape), np.int32 if is_8_bit(x.dtype) else x.dtype)
        if isinstance(geometry, TransposedConvolution) and geometry.is_cropped:
            out = geometry.crop(x.shape, out)
        return b.glue(run, [x, weight, bias], b.empty(out.shape, out.dtype, channels_last_order(out.rank)))


_register_convolution("Conv", False, CONV_ATTRIBUTES)
_register_convolution("ConvTranspose", True, (*CONV_ATTRIBUTES, "output_padding", "output_shape"))


@operator("MatMul")
def matmul(b: Builder, x: Tensor, y: Tensor, *, rank: int | None = None) -> Tensor:
    """`rank`, which Gemm gives, lets the passes fold what follows before any shape is known."""
    if rank is not None and (x.rank, y.rank) != (rank, rank):
        raise ValueError(f"the operands must have {rank} dimensions")
    if not x.rank or not y.rank or x.shape[-1] != y.shape[-2 if y.rank > 1 else 0]:
        raise ValueError("the operands' inner sizes differ")
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ()))
    out = b.empty(shape, np.int32 if is_8_bit(x.dtype) else x.dtype)
    if x.dtype.kind != "f" and not is_8_bit(x.dtype):
        return b.glue(np.matmul, [x, y], out)

    def bind(left: Array, right: Array, result: Array) -> Call:
        return functools.partial(uif.matmul, left, right, out=result)

    b.emit(bind, x, y, out, flops=2 * out.size * x.shape[-1], algorithm=lambda: "gemm")
    return out


@expansion("Gemm")
def gemm(
    add: Expander,
    a: str,
    b: str,
    c: str = "",
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    rank: int | None = 2,  # Any, from opset 29 on.
) -> str:
    def scaled(value: str, factor: float) -> str:
        return value if factor == 1 else add("Mul", value, np.array(factor, np.float32))

    left, right = add("MatrixTranspose", a) if transA else a, add("Transpose", b) if transB else b
    product = scaled(add("MatMul", left, right, rank=rank), alpha)
    return add("Add", product, scaled(c, beta)) if c and beta else product
