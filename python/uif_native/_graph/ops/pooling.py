"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..epilogue import Quantization
from ..registry import operator
from ..tensor import Tensor
from ..window import AUTO_PADS, Window
from .arithmetic import require_float32
from .reductions import mean


@operator("MaxPool", choices=AUTO_PADS)
def max_pool(
    b: Builder,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # Concerns only the Indices output, which is refused.
) -> Tensor:
    window = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    out = b.output((*x.shape[:2], *window.output_size(x.shape, bool(ceil_mode))), x.dtype)
    before = [pair[0] for pair in window.pads_for(x.shape)]
    geometry = (window.kernel, window.strides, window.dilations, before)
    b.emit(kernels.max_pool, b.channels_last(x), out.channels_last(), *geometry)
    return out


@operator("AveragePool", choices=AUTO_PADS)
def average_pool(
    b: Builder,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    quantized: tuple[Quantization, Quantization] | None = None,
) -> Tensor:
    if quantized is None:
        require_float32(x)
    window = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    shape = (*x.shape[:2], *window.output_size(x.shape, bool(ceil_mode)))
    out = b.output(shape, quantized[1].dtype if quantized else x.dtype)
    geometry = (window.kernel, window.strides, window.dilations, *zip(*window.pads_for(x.shape), strict=True))
    scales = [quantization.pair for quantization in quantized or ()]
    source = b.channels_last(x)
    b.emit(kernels.average_pool, source, out.channels_last(), *geometry, bool(count_include_pad), *scales)
    return out


@operator("GlobalAveragePool")
def global_average_pool(
    b: Builder, x: Tensor, *, quantized: tuple[Quantization, Quantization] | None = None
) -> Tensor:
    if quantized:
        return average_pool(b, x, kernel_shape=x.shape[2:], quantized=quantized)
    return mean(b, x, tuple(range(2, x.rank)))


@operator("GlobalMaxPool")
def global_max_pool(b: Builder, x: Tensor) -> Tensor:
    return max_pool(b, x, kernel_shape=x.shape[2:])
