"""Ranks channels by what their readers would lose, if those made up for them from the other channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._feeds.stream import Sample
from ..._graph.ports import Network
from ..._spec.types import FLOAT32, FLOAT64, Array
from ..moments import Moments, damped, some_rows
from ..products import Product, sharing_inputs
from ..running import answer, probe
from ..samples import Progress, counted
from ..spool import Spool
from .channels import Channels
from .following import loses_whole_groups

_ROWS_A_CHANNEL, _FEWEST_ROWS = 16, 16384
_BATCHES = 8


class _Sums(NamedTuple):
    """A reader's sums, as a regression on its input's channels."""

    units: Array  # Of each channel.
    precision: Array  # The inverse of their covariances.
    weights: Array  # One row for each.

    def only(self, units: Array) -> _Sums:
        """What happens to these channels, when some of them go, does not depend on the others."""
        chosen = np.isin(self.units, units)
        return _Sums(self.units[chosen], self.precision[np.ix_(chosen, chosen)], self.weights[chosen])

    def shares(self, gone: Array) -> Array:
        """For each channel that goes, how much of its weights each one that stays gives up."""
        rows = self.precision[gone]
        return np.linalg.solve(rows[:, gone], rows[:, ~gone])

    def without(self, units: Array) -> _Sums:
        gone = np.isin(self.units, units)
        shares, rows = self.shares(gone), self.precision[~gone]
        weights = self.weights[~gone] - shares.T @ self.weights[gone]
        return _Sums(self.units[~gone], rows[:, ~gone] - rows[:, gone] @ shares, weights)

    def costs(self, units: Array) -> Array:
        """The squared error of removing each of these alone. They are sorted, and are all that it has."""
        each = np.einsum("ij,ij->i", self.weights, self.weights) / self.precision.diagonal()
        return np.bincount(np.searchsorted(units, self.units), each, len(units))


class Reader:
    """A layer that reads channels which may go."""

    def __init__(self, layer: Product, units: Array, means: Array, covariances: Array, rows: int) -> None:
        self._layer, self._means = layer, means
        groups = layer.geometry.groups
        if groups > 1:  # A group sees only its own channels.
            covariances = covariances * np.kron(np.eye(groups), np.ones((len(units) // groups,) * 2))
        weights = layer.filters.swapaxes(1, 2).reshape(len(units), -1).astype(FLOAT64)
        energy = float(np.vdot(weights, covariances @ weights))
        self._scale = energy**-0.5 if energy > 0 else 1.0
        # The fewer rows were seen, the less their correlations are trusted.
        precision = np.linalg.inv(damped(covariances, 1e-4 + 0.1 * len(units) / rows))
        self.sums = _Sums(units, precision, weights * self._scale)

    def making_up_for(self, gone: Array) -> tuple[Array, Array]:
        """The layer's filters and bias, once the other channels stand in for those of this mask."""
        filters, geometry = self._layer.filters, self._layer.geometry
        groups, outputs, inputs, taps = filters.shape
        weights = self.sums.weights / self._scale
        change = -weights
        change[~gone] = -self.sums.shares(gone).T @ weights[gone]
        change = change.reshape(groups, inputs, outputs, taps).swapaxes(1, 2)
        shift = np.einsum("goi,gi->go", change.sum(3), self._means.reshape(groups, -1)).ravel()
        if geometry.transposed:  # Each result meets only some of the taps.
            shift /= np.prod(geometry.window.strides)
        return (filters + change).astype(FLOAT32), self._layer.bias - shift


def study_readers(
    network: Network,
    layers: Mapping[str, Product],
    channels: Channels,
    samples: Spool[Sample],
    progress: Progress,
) -> dict[str, Reader]:
    free = np.concatenate([group.units for group in channels.groups])
    families = sharing_inputs(
        layer
        for layer in layers.values()
        if (units := channels.units_of(layer.x)) is not None and np.isin(units, free).any()
        if not loses_whole_groups(layer)
    )
    if not families:
        return {}
    model, rng = probe(network, [family[0].x for family in families]), np.random.default_rng(0)
    moments = [Moments(family[0].geometry.in_channels) for family in families]
    for sample in counted(samples, len(samples), "Measuring channels", progress):
        for family, each, array in zip(families, moments, answer(model, sample), strict=True):
            rows = family[0].by_channel(array).T
            most = max(_ROWS_A_CHANNEL * each.width, _FEWEST_ROWS) // len(samples) + 1
            each.add(rows[some_rows(len(rows), most, rng)][None])
    readers: dict[str, Reader] = {}
    for family in counted(families, len(families), "Comparing channels", progress):
        each = moments.pop(0)
        if (found := each.finish()) is None:
            raise ValueError(
                f"the input of {family[0].name!r} is empty or not finite on these samples: give others"
            )
        units = channels.units[channels.tracks[family[0].x].ids]
        readers |= {x.name: Reader(x, units, found[0].ravel(), found[1][0], each.count) for x in family}
    return readers


def _eliminate(sums: Sequence[_Sums], units: Array, count: int) -> list[tuple[int, float]]:
    """Removes the cheapest unit `count` times, and gives each with its cost.

    Updating every channel after each removal would be slow. So each batch is chosen, in the same way, from
    twice as many of the cheapest.
    """
    removed: list[tuple[int, float]] = []
    batch = -(-count // _BATCHES)
    while True:
        costs = sum((each.costs(units) for each in sums), np.zeros(len(units)))
        size = min(batch, count - len(removed))
        if size == 1:
            chosen = [(int(units[costs.argmin()]), float(costs.min()))]
        else:
            pool = np.sort(units[np.argsort(costs)[: 2 * size]])
            chosen = _eliminate([each.only(pool) for each in sums], pool, size)
        removed += chosen
        if len(removed) == count:
            return removed
        gone = np.array([unit for unit, _ in chosen])
        sums, units = [each.without(gone) for each in sums], np.setdiff1d(units, gone)


def rank(units: Array, readers: Mapping[str, Reader]) -> tuple[Array, Array]:
    """A group's units in the order in which they should go, and the loss once none, one, two... have gone."""
    sums = [reader.sums.only(units) for reader in readers.values() if units[0] in reader.sums.units]
    order, costs = zip(*_eliminate(sums, units, len(units)), strict=True)
    return np.array(order), np.cumsum([0, *np.maximum(costs, 0)])
