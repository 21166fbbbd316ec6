"""A convolution or matrix product with constant weights, and all that is fused into it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import uif_native as uif

from .builder import Builder, Call
from .epilogue import NO_ACTIVATION, RELU, Activation, Quantization, is_8_bit
from .geometry import Convolution, Dense, TransposedConvolution
from .ir import Array
from .tensor import Tensor


@dataclass(frozen=True)
class Weights:
    """float32; or 8-bit, with a scale and zero point for each output channel, or plain for exact sums."""

    values: Array
    scale: Array | None = None
    zero_point: Array | None = None

    def dequantized(self) -> Array:
        if self.scale is None or self.zero_point is None:
            return self.values
        spread = (-1,) + (1,) * (self.values.ndim - 1)
        return np.asarray(
            (self.values - self.zero_point.reshape(spread).astype("f")) * self.scale.reshape(spread)
        )


def _public(activation: Activation) -> Any:
    """The activation as the layers' constructors take it."""
    if activation.kind == "clamp":
        return "relu" if activation == RELU else uif.Clamp(activation.alpha, activation.beta)
    if activation.kind == "leaky_relu":
        return uif.LeakyReLU(activation.alpha)
    if activation.kind == "hardsigmoid":
        return uif.HardSigmoid(activation.alpha, activation.beta)
    return None if activation == NO_ACTIVATION else activation.kind


def _wrap(values: Array | None, quantization: Quantization | None) -> Any:
    return values if quantization is None or values is None else uif.Quantized(values, *quantization.pair)


@dataclass
class Layer:
    """quantize(activation(product(input) + bias + residual)). Passes fill in the fields, then `pack` it."""

    geometry: Dense | Convolution
    weights: Weights | None
    bias: Array | None = None
    activation: Activation = NO_ACTIVATION
    input: Quantization | None = None
    residual: Quantization | None = None
    output: Quantization | None = None

    def __post_init__(self) -> None:
        assert self.weights is not None
        self.is_exact = is_8_bit(self.weights.values.dtype) and self.weights.scale is None
        self._packed: Any = None
        if self.bias is not None and self.bias.shape != (self.geometry.channels,):
            raise ValueError(
                f"a bias of shape {self.bias.shape} does not fit {self.geometry.channels} channels"
            )

    @property
    def is_cropped(self) -> bool:
        return isinstance(self.geometry, TransposedConvolution) and self.geometry.is_cropped

    def pack(self) -> None:
        """Builds the prepared layer, and lets go of the weights."""
        weights = self.weights
        assert weights is not None
        operand: Array | uif.Quantized
        if self.input is None or weights.scale is None or weights.zero_point is None:
            operand = weights.dequantized()
        else:
            operand = uif.Quantized(weights.values, weights.scale, weights.zero_point, axis=0)
        self._packed = self.geometry.build(operand, self.bias, _public(self.activation))
        self.weights = None

    def accepts_residual(self, x: Tensor, residual: Tensor) -> bool:
        """Not if it is the residual that would broadcast the product."""
        shape = self.geometry.output_shape(x.shape)
        return bool(np.broadcast_shapes(shape, residual.shape) == shape)

    def emit(self, b: Builder, x: Tensor, residual: Tensor | None = None, *, finish: bool = True) -> Tensor:
        """Without `finish`, the activation and the quantization are left to the caller."""
        if is_8_bit(x.dtype) != (self.is_exact or self.input is not None) or x.dtype.itemsize not in (1, 4):
            raise TypeError(f"the weights do not go with an input of {x.dtype}")
        shape = self.geometry.output_shape(x.shape)
        requantize = self.output if finish else None
        dtype = np.int32 if self.is_exact else requantize.dtype if requantize else np.float32
        dense = isinstance(self.geometry, Dense)
        out = b.empty(shape, dtype) if dense else b.output(shape, dtype)

        def native(tensor: Tensor) -> Tensor:
            rows = (math.prod(tensor.shape[:-1]), tensor.shape[-1])
            return b.reshape(tensor, rows) if dense else tensor.channels_last()

        def bind(source: Array, added: Array | None, result: Array) -> Call:
            call: Call = self._packed._bind(
                _wrap(source, self.input),
                residual=_wrap(added, self.residual),
                out=result,
                requantize=requantize,
                activate=finish,
            )
            return call

        source, result = native(x), native(out)
        added = None if residual is None else native(residual.broadcast(shape))
        b.emit(
            bind,
            *(source, added, result),
            out=result,
            may_overwrite=(added,) if added else (),
            title=self.title(added is not None, finish),
            flops=self.geometry.flops(x, out),
            algorithm=lambda: self.describe(source),
        )
        if isinstance(self.geometry, TransposedConvolution) and self.is_cropped:
            return self.geometry.crop(x.shape, out)
        return out

    def native_call(self, source: Tensor) -> Any:
        return self._packed._native_call(source.shape, source.dtype)

    def title(self, has_residual: bool, finish: bool = True) -> str:
        parts = [self.geometry.op, *["Add"] * has_residual]
        if finish:
            parts += [self.activation.title, "Quantize" if self.output else ""]
        return "+".join(filter(None, parts))

    def describe_direct(self, source: Tensor) -> str:
        candidates = self._packed.plan(source.shape).candidates
        return str(min((cycles, name) for name, cycles in candidates if "winograd" not in name)[1])

    def describe(self, source: Tensor) -> str:
        algorithm = "gemm" if isinstance(self.geometry, Dense) else self._packed.plan(source.shape).algorithm
        return f"{algorithm}, int8" if is_8_bit(source.dtype) else str(algorithm)
