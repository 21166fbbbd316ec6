"""The three kinds of layer with weights: what shape each gives, and which prepared layer computes it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import uif_native as uif

from .tensor import Shape, Tensor
from .window import Pads, Window, split_padding

_LETTERS = {1: "W", 2: "HW", 3: "DHW"}


@dataclass(frozen=True)
class Dense:
    """Weights are (out, in). `rank` is the result's, where the operator fixes it."""

    op = "MatMul"
    weight_shape: Shape
    rank: int | None = None

    @property
    def channels(self) -> int:
        return self.weight_shape[0]

    def build(self, weight: Any, bias: Any, activation: Any) -> Any:
        return uif.Linear(weight, bias, activation=activation)

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1:] != self.weight_shape[1:] or self.rank not in (None, len(shape)):
            raise ValueError(f"the input does not fit a {self.weight_shape[1]} by {self.channels} matrix")
        return (*shape[:-1], self.channels)

    def flops(self, x: Tensor, out: Tensor) -> int:
        return 2 * out.size * self.weight_shape[1]


@dataclass(frozen=True)
class Convolution:
    op = "Conv"
    weight_shape: Shape
    window: Window
    groups: int

    @property
    def rank(self) -> int:
        return len(self.weight_shape)

    @property
    def channels(self) -> int:
        return self.weight_shape[0]

    @property
    def input_channels(self) -> int:
        return self.weight_shape[1] * self.groups

    def build(self, weight: Any, bias: Any, activation: Any) -> Any:
        same = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}.get(self.window.auto_pad)
        return self._layer(weight, bias, activation=activation, padding=same or self.window.pads)

    def _layer(self, weight: Any, bias: Any, **options: Any) -> Any:
        window, axes = self.window, self.rank - 2
        options |= {"stride": window.strides, "dilation": window.dilations, "groups": self.groups}
        return getattr(uif, f"{self.op}{axes}d")(weight, bias, layout=f"N{_LETTERS[axes]}C", **options)

    def output_shape(self, shape: Shape) -> Shape:
        size = self._output_size(shape)
        if shape[1] != self.input_channels:
            raise ValueError(f"the weights are for {self.input_channels} input channels, not {shape[1]}")
        return (shape[0], self.channels, *size)

    def _output_size(self, shape: Shape) -> Shape:
        return self.window.output_size(shape)

    def flops(self, x: Tensor, out: Tensor) -> int:
        return 2 * out.size * math.prod(self.weight_shape[1:])


@dataclass(frozen=True)
class TransposedConvolution(Convolution):
    """Padding that ONNX derives from the output's size is known only later: the full result is cropped."""

    op = "ConvTranspose"
    output_padding: Shape
    requested_size: Sequence[int] | None

    @property
    def channels(self) -> int:
        return self.weight_shape[1] * self.groups

    @property
    def input_channels(self) -> int:
        return self.weight_shape[0]

    @property
    def is_cropped(self) -> bool:
        return self.window.is_same or bool(self.requested_size)

    def _native_padding(self) -> tuple[Pads, Shape]:
        if self.is_cropped:
            extra = zip(self.window.strides, self.output_padding, strict=True)
            return ((0, 0),) * (self.rank - 2), tuple(max(stride - 1, given) for stride, given in extra)
        return self.window.pads, self.output_padding

    def build(self, weight: Any, bias: Any, activation: Any) -> Any:
        padding, extra = self._native_padding()
        return self._layer(weight, bias, activation=activation, padding=padding, output_padding=extra)

    def _full_size(self, shape: Shape, extra: Shape) -> Shape:
        axes = zip(self.window.spatial(shape), self.window.strides, self.window.extents, extra, strict=True)
        return tuple((size - 1) * stride + extent + more for size, stride, extent, more in axes)

    def _output_size(self, shape: Shape) -> Shape:
        padding, extra = self._native_padding()
        return tuple(
            size - sum(pair) for size, pair in zip(self._full_size(shape, extra), padding, strict=True)
        )

    def crop(self, input_shape: Shape, out: Tensor) -> Tensor:
        window = self.window
        wanted = list(self.requested_size or ())[-len(window.kernel) :]
        if not wanted:
            wanted = [size * stride for size, stride in zip(input_shape[2:], window.strides, strict=True)]
        for axis, full in enumerate(self._full_size(input_shape, self.output_padding)):
            start, size = split_padding(max(full - wanted[axis], 0), window.auto_pad)[0], wanted[axis]
            if not 0 < size <= out.shape[axis + 2] - start:
                raise ValueError(f"an output size of {size} is out of reach on spatial axis {axis}")
            out = out.sliced(axis + 2, start, start + size)
        return out

    def flops(self, x: Tensor, out: Tensor) -> int:
        return 2 * x.size * math.prod(self.weight_shape[1:])


def convolution(
    weight_shape: Shape,
    transposed: bool,
    *,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> Convolution:
    """The geometry that the attributes of Conv or ConvTranspose describe."""
    kernel = weight_shape[2:]
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape={list(kernel_shape)} contradicts weights of shape {weight_shape}")
    window = Window.of(kernel, strides, dilations, pads, auto_pad)
    if group < 1 or weight_shape[0] % group:
        raise ValueError(f"group={group} does not divide weights of shape {weight_shape}")
    if not transposed:
        return Convolution(weight_shape, window, group)
    extra = tuple(output_padding or [0] * len(kernel))
    return TransposedConvolution(weight_shape, window, group, extra, output_shape)


# The attributes of `convolution`, for the operators that pass theirs on to it.
CONV_ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "group")
