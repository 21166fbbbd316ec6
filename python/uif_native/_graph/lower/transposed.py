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
    """What is cut from each end of each axis, if the phases can be joined and some output is left."""
    window = geometry.window
    if isinstance(window.padding, str) or len(window.kernel) != len(geometry.output_padding):
        return None
    crops = [(a, b - extra) for (a, b), extra in zip(window.padding, geometry.output_padding, strict=True)]
    for size, stride, dilation, crop in zip(
        window.kernel, window.strides, window.dilations, crops, strict=True
    ):
        if dilation > 1 or min(crop) < 0 or sum(crop) >= size - size % stride:
            return None
    return None if np.remainder(window.kernel, window.strides)[1:].any() else crops


def _forward_weights(weights: Array, strides: tuple[int, ...]) -> Array:
    """From (in, out, taps * stride, ...) to (phases * out, in, taps, ...), with the taps reversed."""
    channels, filters, *kernel = weights.shape
    taps = [size // stride for size, stride in zip(kernel, strides, strict=True)]
    split = weights.reshape(channels, filters, *(n for pair in zip(taps, strides, strict=True) for n in pair))
    tap_axes = range(2, split.ndim, 2)
    turned = np.flip(split, tuple(tap_axes)).transpose(*range(3, split.ndim, 2), 1, 0, *tap_axes)
    return turned.reshape(-1, channels, *taps)


def _phases(
    add: Builder, x: Value, weights: Array, bias: Array | None, strides: tuple[int, ...], skipped: Array
) -> Value:
    """`skipped` are the whole strides that are cut from the starts of the axes, and from their ends."""
    lacking = -weights.shape[2] % strides[0]
    widths = [(0, lacking * (axis == 2)) for axis in range(weights.ndim)]
    forward = _forward_weights(np.pad(weights, widths), strides)
    pads = (np.array(forward.shape[2:]) - 1 - skipped).ravel().tolist()
    biases = None if bias is None else np.tile(bias, math.prod(strides))
    if not lacking:
        return add("Conv", x, forward, biases, pads=pads)
    # The later phases lack a tap. A weight of zero for it would make NaN of an infinite input.
    full = len(forward) // strides[0] * (strides[0] - lacking)
    first, second = (None, None) if biases is None else np.split(biases, [full])
    earlier = add("Conv", x, forward[:full], first, pads=pads)
    later = add("Conv", x, forward[full:, :, 1:], second, pads=[pads[0] - 1, *pads[1:]])
    return add("Concat", earlier, later, axis=1)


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
    crops[0] = crops[0][0], crops[0][1] + -geometry.window.kernel[0] % strides[0]
    skipped, rest = np.divmod(np.array(crops, INT64).T, strides)
    phases = _phases(add, x, weights.constant, bias.constant if bias else None, strides, skipped)
    image = _interleaved(add, phases, strides, filters)
    if not rest.any():
        return image
    ends = np.where(rest[1], -rest[1], np.iinfo(INT64).max)
    return add("Slice", image, rest[0], ends, np.arange(2, 2 + len(strides), dtype=INT64))
