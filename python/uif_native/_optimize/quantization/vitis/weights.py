"""Rounds a layer's weights in turn, and lets those that remain make up for each one's error.

Neighbouring pixels and channels are alike, so most of an error can be taken back. That matters when all of a
layer's filters share one scale.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...._graph.ports import Network
from ...._spec.types import FLOAT32, Array
from ...moments import Moments, damped, patches, some_rows
from ...products import Product
from ..watching import Watcher
from .positions import integers_at

_WIDEST = 8192  # A longer filter's covariances would take too much memory and time.
_NUMBERS_A_PASS = 1 << 25  # The covariances that are gathered at once.
_ROWS_A_WEIGHT, _FEWEST_ROWS = 4, 8192
_BLOCK = 64


def _passes(layers: Sequence[Product]) -> Iterator[list[Product]]:
    batch, numbers = list[Product](), 0
    for layer in layers:
        batch.append(layer)
        numbers += layer.geometry.groups * layer.filters[0, 0].size ** 2
        if numbers >= _NUMBERS_A_PASS:
            yield batch
            batch, numbers = [], 0
    yield batch


def _moments(network: Network, layers: Sequence[Product], watcher: Watcher) -> list[Moments]:
    """Of what each layer's filters meet."""
    moments, rng = [Moments(x.filters[0, 0].size) for x in layers], np.random.default_rng(0)
    for arrays in watcher.watch(network, [x.x for x in layers], "Comparing inputs"):
        for layer, each, x in zip(layers, moments, arrays, strict=True):
            most = max(_ROWS_A_WEIGHT * each.width, _FEWEST_ROWS) // len(watcher.samples) + 1
            if x.size:
                pixels = x.shape[1:-1] if layer.is_dense else layer.geometry.place(x.shape)[1]
                count = x.size // x.shape[-1] if layer.is_dense else len(x) * int(np.prod(pixels))
                if count:
                    each.add(patches(layer, x, some_rows(count, most, rng)))
    return moments


def _compensated(steps: Array, covariances: Array) -> Array:
    """`steps` has the axes (groups, weights, outputs), and is in units of the scale.

    With covariances L L', the error is the sum of the squares of L' (steps - rounded). From the last weight
    to the first, each of those has one new unknown, which is rounded to make it least.
    """
    lower = np.linalg.cholesky(covariances)
    lower /= np.einsum("gii->gi", lower)[:, None].copy()
    shares = np.ascontiguousarray(lower.swapaxes(1, 2), FLOAT32)
    rounded, errors = np.zeros_like(steps), np.zeros_like(steps)
    for end in range(steps.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        wanted = steps[:, start:end] + shares[:, start:end, end:] @ errors[:, end:]
        for at in reversed(range(start, end)):
            nearby = shares[:, at : at + 1, at + 1 : end] @ errors[:, at + 1 : end]
            rounded[:, at] = np.rint(wanted[:, at - start] + nearby[:, 0]).clip(-128, 127)
            errors[:, at] = steps[:, at] - rounded[:, at]
    return rounded


def rounded_weights(network: Network, positions: dict[Product, int], watcher: Watcher) -> dict[str, Array]:
    """Each layer's int8 weights, by its name."""
    found = {x.name: integers_at(x.weights, position) for x, position in positions.items()}
    suited = [x for x in positions if not x.geometry.transposed and 1 < x.filters[0, 0].size <= _WIDEST]
    for layers in _passes(suited):
        for layer, moments in zip(layers, _moments(network, layers, watcher), strict=True):
            watcher.progress(f"Rounding layer {suited.index(layer) + 1} of {len(suited)}")
            if (measured := moments.finish()) is None:
                continue
            filters = layer.filters
            steps = filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2) * 2.0 ** positions[layer]
            # The fewer rows were seen, the less their correlations are trusted.
            covariances = damped(measured[1], 0.02 + 0.25 * moments.width / moments.count)
            integers = _compensated(np.ascontiguousarray(steps), covariances).swapaxes(1, 2)
            weights = layer.as_weights(integers.reshape(filters.shape))
            found[layer.name] = np.ascontiguousarray(weights, np.int8)
    return found
