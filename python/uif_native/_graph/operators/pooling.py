"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..graph import Value, Work
from ..registry import operator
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


# `storage_order` concerns only the Indices output.
@operator("MaxPool", refused_outputs=("Indices",), **WINDOWED)
def max_pool(
    x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Work:
    return _pool(x, kernel_shape, ceil_mode, window)


@operator("AveragePool", **WINDOWED)
def average_pool(
    x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Work:
    return _pool(x, kernel_shape, ceil_mode, window, average=True, count_padding=count_include_pad)


def _one_pixel(x: Value) -> Sizes:
    return x.sizes[:2] + (1,) * (x.rank - 2)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Work:
    parameters = {"reduction": "mean", "first_axis": 2, "keeps_axes": True}
    return Work("reduce", x.dtype, lambda: _one_pixel(x), parameters)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Work:
    return Work("pool", x.dtype, lambda: _one_pixel(x))
