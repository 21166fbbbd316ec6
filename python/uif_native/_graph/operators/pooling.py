"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._spec.types import INT64
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes
from .windows import WINDOWED, image_sizes, read_window, swept


def _pool(
    x: Value, kernel: Sequence[int], ceil_mode: int, attributes: dict[str, Any], **parameters: Any
) -> Work:
    if not kernel:
        raise ValueError("kernel_shape is empty")
    window = read_window(kernel, **attributes)
    rounds_up = bool(ceil_mode) and attributes.get("auto_pad") != "VALID"

    def result() -> Sizes:
        sizes = image_sizes(x, window)
        return sizes[:2] + swept(window, sizes[2:], rounds_up)

    return Work("pool", x.dtype, result, {"window": window, "ceil_mode": rounds_up, **parameters})


@operator("MaxPool", outputs=2, **WINDOWED)
def max_pool(
    x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Work:
    work = _pool(x, kernel_shape, ceil_mode, window, column_major=storage_order)
    return work._replace(further=[(INT64, work.shape)])


@operator("AveragePool", **WINDOWED)
def average_pool(
    x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Work:
    return _pool(x, kernel_shape, ceil_mode, window, average=True, count_padding=count_include_pad)


def _power(p: int) -> int:
    if p < 1:
        raise ValueError(f"p={p} must be positive")
    return p


@operator("LpPool", **WINDOWED)
def norm_pool(
    x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, p: int = 2, **window: Any
) -> Work:
    return _pool(x, kernel_shape, ceil_mode, window, power=_power(p))


@expansion("MaxUnpool")
def max_unpool(
    add: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Value:
    window = read_window(kernel_shape, strides, (), pads, most_axes=62)
    if output_shape is None:
        margins = [window.transposed_size(axis, 0) for axis in range(len(kernel_shape))]
        spread = add("Mul", add("Shape", x), np.array([1, 1, *window.strides], INT64))
        output_shape = add("Add", spread, np.array([0, 0, *margins], INT64))
    flat = np.array([-1], INT64)
    zeros = add("ConstantOfShape", output_shape, value=np.zeros(1, x.dtype))
    filled = add("ScatterElements", *(add("Reshape", each, flat) for each in (zeros, indices, x)))
    return add("Reshape", filled, output_shape, allowzero=1)


def _one_pixel(x: Value) -> Sizes:
    return x.sizes[:2] + (1,) * (x.rank - 2)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Work:
    parameters = {"reduction": "mean", "first_axis": 2, "keeps_axes": True}
    return Work("reduce", x.dtype, lambda: _one_pixel(x), parameters)


@operator("GlobalLpPool")
def global_norm_pool(x: Value, *, p: int = 2) -> Work:
    return Work("pool", x.dtype, lambda: _one_pixel(x), {"power": _power(p)})


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Work:
    return Work("pool", x.dtype, lambda: _one_pixel(x))
