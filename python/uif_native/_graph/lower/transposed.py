"""A transposed convolution with few filters, such as an inverse STFT, would leave most of each vector empty.

Its phases become the filters of one forward convolution instead, whose results are then interleaved.
"""

from __future__ import annotations

import math

import numpy as np

from ..._spec.layer import Geometry
from ..._spec.types import FLOAT32, INT64, Array
from ..builder import Builder
from ..graph import Value
from ..patterns import Op
from ..rewriting import source_of
from .passes import PREPARE

_FEW_FILTERS = 8


def _crops(geometry: Geometry) -> list[tuple[int, int]] | None:
    """What is cut from each end of each axis, if every phase has the same taps and some output is left."""
    window = geometry.window
    if isinstance(window.padding, str) or len(window.kernel) != len(geometry.output_padding):
        return None
    crops = [(a, b - extra) for (a, b), extra in zip(window.padding, geometry.output_padding, strict=True)]
    for size, stride, dilation, crop in zip(
        window.kernel, window.strides, window.dilations, crops, strict=True
    ):
        if size % stride or dilation > 1 or min(crop) < 0 or sum(crop) >= size:
            return None
    return crops


def _forward_weights(weights: Array, strides: tuple[int, ...]) -> Array:
    """From (in, out, taps * stride, ...) to (phases * out, in, taps, ...), with the taps reversed."""
    channels, filters, *kernel = weights.shape
    taps = [size // stride for size, stride in zip(kernel, strides, strict=True)]
    split = weights.reshape(channels, filters, *(n for pair in zip(taps, strides, strict=True) for n in pair))
    tap_axes = range(2, split.ndim, 2)
    turned = np.flip(split, tuple(tap_axes)).transpose(*range(3, split.ndim, 2), 1, 0, *tap_axes)
    return turned.reshape(-1, channels, *taps)


def _interleaved(add: Builder, phases: Value, strides: tuple[int, ...], filters: int) -> Value:
    """With one spatial axis, these are all views."""
    rank = len(strides)
    pixels = add("Transpose", phases, perm=[0, *range(2, rank + 2), 1])
    split = add("Reshape", pixels, np.array([0] * (rank + 1) + [*strides, filters], INT64))
    order = [0, *(axis + extra for axis in range(1, rank + 1) for extra in (0, rank)), 2 * rank + 1]
    sizes = add("Mul", add("Shape", pixels, end=-1), np.array([1, *strides], INT64))
    shape = add("Concat", sizes, np.array([filters], INT64), axis=0)
    image = add("Reshape", add("Transpose", split, perm=order), shape, allowzero=1)
    return add("Transpose", image, perm=[0, rank + 1, *range(1, rank + 1)])


@PREPARE.rule(Op("ConvTranspose", name="result"))
def join_phases(add: Builder, result: Value) -> Value | None:
    node = source_of(result)
    x, weights, bias = node.operand(0), node.operand(1), node.input(2)
    if weights.constant is None or weights.uses > 1 or not x.dtype == weights.dtype == FLOAT32:
        return None
    geometry = node.parameters["geometry"]
    strides, filters = geometry.window.strides, geometry.out_channels
    if geometry.groups > 1 or filters > _FEW_FILTERS or math.prod(strides) == 1:
        return None
    crops = _crops(geometry)
    if crops is None or "output_size" in node.parameters or (bias and bias.constant is None):
        return None
    if not np.isfinite(weights.constant).all():  # The padding would turn an infinite weight into NaN.
        return None
    forward = _forward_weights(weights.constant, strides)
    biases = np.tile(bias.constant, math.prod(strides)) if bias and bias.constant is not None else None
    whole, rest = np.divmod(np.array(crops, INT64).T, strides)
    pads = (np.array(forward.shape[2:]) - 1 - whole).ravel().tolist()
    image = _interleaved(add, add("Conv", x, forward, biases, pads=pads), strides, filters)
    if not rest.any():
        return image
    ends = np.where(rest[1], -rest[1], np.iinfo(INT64).max)
    return add("Slice", image, rest[0], ends, np.arange(2, 2 + len(strides), dtype=INT64))
