"""Chooses the scales and zero points with which values lose least."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._graph.weights import output_axis
from ..._spec.types import FLOAT32, FLOAT64, UINT8, Array
from ..products import Product

_SMALLEST_SCALE = 1e-18  # The product of two is still a normal float32.
# In a short filter, the errors of single weights decide, and a slightly larger step may suit them all better.
_SHORT_FILTER, _STRETCHES = 64, np.linspace(1, 1.2, 21, dtype=FLOAT32)
_BINS, _SHARES = 2048, np.geomspace(1, 1 / 32, 100)
# Clipping counts for more than rounding: it always errs one way, and new samples reach further.
_CLIPPING = 8


class Rounded(NamedTuple):
    integers: Array
    scales: Array  # One for each index along `axis`.
    axis: int


def round_weights(weights: Array, axis: int, least_scales: Array | float = 0.0) -> Rounded:
    """To int8, symmetrically."""
    moved = np.moveaxis(weights, axis, 0)
    rows = moved.reshape(len(moved), -1)

    def steps(scales: Array) -> Array:
        ratios = rows / scales[:, None]
        rounded: Array = np.rint(ratios, out=ratios)
        return rounded

    largest = np.abs(rows).max(1)
    scales = np.maximum(np.where(largest > 0, largest / 127, 1e-6), np.maximum(least_scales, _SMALLEST_SCALE))
    scales = scales.astype(FLOAT32)
    if rows.shape[1] <= _SHORT_FILTER:
        tried = _STRETCHES[:, None] * scales
        errors = [np.square(steps(x) * x[:, None] - rows, dtype=FLOAT64).sum(1) for x in tried]
        scales = tried[np.argmin(errors, 0), np.arange(len(rows))]
    integers = np.moveaxis(steps(scales).astype(np.int8).reshape(moved.shape), 0, axis)
    return Rounded(np.ascontiguousarray(integers), scales, axis)


def round_layer(layer: Product, least_scales: Array | float = 0.0) -> Rounded:
    """For a layer that computes in int8.

    Without VNNI, x86 adds the products of two neighbouring channels in 16 bits, which overflow if the two
    weights add up to more than 128. We would have to correct that, and ONNX Runtime would be wrong.
    """
    filters = layer.filters
    groups, outputs, inputs, taps = filters.shape
    if inputs % 2 and taps > 1:  # Any two may be neighbours, unless the layer is depthwise.
        pairs = filters if groups > 1 == inputs == outputs else 2 * filters
    else:
        pairs = filters[:, :, : inputs - 1 : 2] + filters[:, :, 1::2]
    safe = np.abs(pairs).max((2, 3), initial=0).ravel() / 127
    return round_weights(layer.weights, output_axis(layer.node), np.maximum(safe, least_scales))


class Grid(NamedTuple):
    """The levels of a whole tensor, as QuantizeLinear takes them."""

    scale: Array
    zero_point: Array


class Histogram:
    """Of values between known bounds. Zeros are left out, since every grid holds them exactly."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = min(low, 0.0), max(high, 0.0)
        self._width = max(self._high - self._low, _SMALLEST_SCALE) / _BINS
        self._counts = np.zeros(_BINS)

    def _bins(self, values: Array) -> Array:
        places = values.ravel() * np.float32(1 / self._width)
        places -= np.float32(self._low / self._width)
        return np.clip(places, 0, _BINS - 1, out=places).astype(np.intp)

    def add(self, values: Array) -> None:
        self._counts += np.bincount(self._bins(values), minlength=_BINS)
        self._counts[self._bins(np.zeros(1, FLOAT32))] -= values.size - np.count_nonzero(values != 0)

    def _errors(self, low: Array, high: Array, steps: int) -> Array:
        """The weighted squares that rounding and clipping add, for each of these ranges."""
        centres = self._low + (np.arange(_BINS) + 0.5) * self._width
        low, high = np.broadcast_arrays(low, high)
        clipped = np.maximum(np.maximum(low[:, None] - centres, centres - high[:, None]), 0)
        errors: Array = (
            _CLIPPING * clipped**2 @ self._counts + ((high - low) / steps) ** 2 / 12 * self._counts.sum()
        )
        return errors

    def mean_errors(self, scales: Array) -> Array:
        """In int8 around zero with each of these scales."""
        return self._errors(-128.5 * scales, 127.5 * scales, 256) / max(float(self._counts.sum()), 1)

    def best_grid(self, *, symmetric: bool) -> Grid:
        low, high = self._low, self._high
        if symmetric:
            tops = max(-low, high) * _SHARES
            scale = tops[self._errors(-tops, tops, 254).argmin()] / 127
            return Grid(np.array(max(scale, _SMALLEST_SCALE) if scale else 1, FLOAT32), np.zeros((), np.int8))
        for _ in range(2):
            high = self._high * _SHARES[self._errors(np.array(low), self._high * _SHARES, 255).argmin()]
            low = self._low * _SHARES[self._errors(self._low * _SHARES, np.array(high), 255).argmin()]
        scale = max((high - low) / 255, _SMALLEST_SCALE) if high > low else 1
        return Grid(np.array(scale, FLOAT32), np.array(round(-low / scale), UINT8))
