"""Sums of products of streamed rows, from which least squares works."""

from __future__ import annotations

import numpy as np

from .._spec.types import FLOAT64, Array
from .products import Product

_ROWS_AT_ONCE = 1024  # Fewer would spend their time on adding to the sums.


def some_rows(count: int, most: int, rng: np.random.Generator) -> Array:
    return np.arange(count) if count <= most else rng.choice(count, most, replace=False)


def patches(layer: Product, x: Array, places: Array) -> Array:
    """What the filters meet at these places of the flattened result, as (groups, places, weights)."""
    if layer.is_dense:
        return x.reshape(1, -1, x.shape[-1])[:, places]
    window, (_, image, before) = layer.geometry.window, layer.geometry.place(x.shape)
    sample, *pixel = np.unravel_index(places, (len(x), *image))
    taps = np.indices(window.kernel).reshape(len(image), -1)
    cells = [
        at[:, None] * stride + tap * dilation - padding
        for at, tap, stride, dilation, padding in zip(
            pixel, taps, window.strides, window.dilations, before, strict=True
        )
    ]
    inside = [np.clip(cell, 0, size - 1) for cell, size in zip(cells, x.shape[2:], strict=True)]
    values = np.moveaxis(x, 1, -1)[(sample[:, None], *inside)]  # (places, taps, channels)
    values[np.any(np.not_equal(cells, inside), 0)] = 0
    grouped: Array = values.reshape(len(places), taps.shape[1], layer.geometry.groups, -1).transpose(
        2, 0, 3, 1
    )
    return grouped.reshape(len(grouped), len(places), -1)


class Moments:
    """Of rows with the axes (groups, rows, columns). The first `width` columns are the regressors."""

    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0
        self._waiting: list[Array] = []
        self._waiting_rows = 0
        # The sums are of the gaps from the first rows' mean, so that a large mean costs no digits.
        self._origin = self._sums = self._products = np.zeros(())

    def add(self, rows: Array) -> None:
        self._waiting.append(rows)
        self._waiting_rows += rows.shape[1]
        if self._waiting_rows >= _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting_rows:
            return
        rows = np.concatenate(self._waiting, 1)
        self._waiting, self._waiting_rows = [], 0
        if not self.count:
            self._origin = rows.mean(1, keepdims=True)
            self._products = np.zeros((len(rows), self.width, rows.shape[2]))
        rows -= self._origin
        self.count += rows.shape[1]
        self._sums = self._sums + rows.sum(1, FLOAT64, keepdims=True)
        self._products += rows[..., : self.width].swapaxes(1, 2) @ rows

    def finish(self) -> tuple[Array, Array] | None:
        """The columns' means, and their covariances with the regressors; None if those are of no use."""
        self._flush()
        if not self.count or not np.isfinite(self._products).all():
            return None
        gaps, covariances = self._sums / self.count, self._products / self.count
        covariances -= gaps[..., : self.width].swapaxes(1, 2) * gaps
        return self._origin + gaps, covariances


def damped(covariances: Array, strength: float) -> Array:
    """With a larger diagonal. A regressor that never varies gets a small variance, and so no coefficient."""
    variances = np.einsum("...ii->...i", covariances).clip(0)
    floor = 1e-3 * variances.mean(-1, keepdims=True) + 1e-30
    result = covariances.copy()
    np.einsum("...ii->...i", result)[...] += strength * (variances + floor)
    return result
