"""Scales each stream's channels so that its tensors, and the weights on both sides, suit one scale each.

Rounding adds noise in proportion to a tensor's largest element. So with a factor f for each channel, the
noise that reaches the next layers is a sum of terms (max f * size)^2 * sum(cost / f^2), for the stream's
tensors and their makers' weights, and of the same with 1 / f, for its readers' weights. That is convex in
log f.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...._graph.graph import Value
from ...._graph.ports import Network
from ...._spec.types import FLOAT32, FLOAT64, Array
from ...products import Product
from ..balancing import Balance, Spread, balanced
from ..watching import Watcher
from .region import clamp_of
from .streams import Stream, streams_in

_SWEEPS, _STEPS = 4, 60
_NORM = 16  # This norm stands in for the maximum, which has no useful slope.
_LARGEST_FACTOR = 64
_HEADROOM = 1.25  # New samples reach further, so a channel is kept this far below a ReLU6's top.


class _Term(NamedTuple):
    power: int  # of the factors, 1 or -1
    sizes: Array
    costs: Array


def _least_noisy(terms: Sequence[_Term], factors: Array, least: Array, most: Array) -> Array:
    """Each step moves a factor by the ratio of what pulls it up to what pulls it down."""
    powers, sizes, costs = map(np.array, zip(*terms, strict=True))
    is_direct = powers[:, None] > 0
    for _ in range(_STEPS):
        applied = np.where(is_direct, factors, 1 / factors)
        scaled, paid = sizes * applied, costs / applied**2
        tops = scaled.max(1, keepdims=True)
        shares = (scaled / np.maximum(tops, 1e-300)) ** _NORM
        shares /= np.maximum(shares.sum(1, keepdims=True), 1e-300)
        through_top, through_cost = tops**2 * shares * paid.sum(1, keepdims=True), tops**2 * paid
        up = np.where(is_direct, through_cost, through_top).sum(0)
        down = np.where(is_direct, through_top, through_cost).sum(0)
        slack = 1e-3 * up.mean()  # A channel that matters to nothing stays as it is.
        factors = (factors * ((up + slack) / (down + slack)) ** (1 / _NORM)).clip(least, most)
    return factors


class _Layer:
    """Its arrays broadcast along the axes (groups, outputs in a group, inputs in a group)."""

    def __init__(self, product: Product, read: Spread, made: Spread) -> None:
        filters = product.filters
        self.largest, self.gains = np.abs(filters).max(3), np.square(filters).sum(3, FLOAT64)
        self.bias = np.abs(product.bias, dtype=FLOAT64)
        self.energies = read.squares.reshape(len(filters), 1, -1) / read.count * filters.shape[3]
        self.before = np.ones_like(self.energies)  # The factors of its input,
        self.after = np.ones((*filters.shape[:2], 1))  # and of its result.
        self.worth = self.after * made.count / made.squares.sum()  # What noise in each result costs.

    def as_maker(self) -> list[_Term]:
        costs = self.worth * (self.energies * self.before**2).sum(2, keepdims=True)
        sizes = (self.largest / self.before).max(2)
        return [_Term(1, sizes.ravel(), costs.ravel()), _Term(1, self.bias, self.worth.ravel())]

    def as_reader(self) -> _Term:
        costs = self.energies * (self.worth / self.after**2).sum(1, keepdims=True)
        return _Term(-1, (self.largest * self.after).max(1).ravel(), costs.ravel())


def _sizes(spread: Spread) -> Array:
    """A channel that happened to be quiet in the samples is not blown up."""
    sizes = np.maximum(spread.high, -spread.low)
    return np.maximum(sizes, np.quantile(sizes[sizes > 0], 0.25) if (sizes > 0).any() else 1)


def _bounds(stream: Stream, spreads: Mapping[Value, Spread]) -> tuple[Array, Array]:
    """A channel that reaches a clamp's top must stay as it is, and no other may be pushed there."""
    most = np.full(len(stream.makers[0].bias), float(_LARGEST_FACTOR))
    least = 1 / most
    for x in stream.tensors:
        if x.producer and (clamp := clamp_of(x.producer)):
            most = np.minimum(most, np.maximum(clamp[1] / _HEADROOM / _sizes(spreads[x]), 1))
            least[spreads[x].high * _HEADROOM >= clamp[1]] = 1
    return least, most


def _spreads(
    network: Network, wanted: Mapping[tuple[Value, int], int], watcher: Watcher
) -> dict[tuple[Value, int], Spread]:
    """`wanted` has the number of channels of each tensor, along an axis that is counted from the end."""
    spreads = {key: Spread(channels) for key, channels in wanted.items()}
    for arrays in watcher.watch(network, [x for x, _ in wanted], "Measuring channels"):
        for ((_, axis), spread), array in zip(spreads.items(), arrays, strict=True):
            spread.add(np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1))
    return spreads


@np.errstate(all="ignore")  # A stream with anything that is not finite is left as it is.
def equalized(
    network: Network, products: Mapping[str, Product], rounded: Collection[Value], watcher: Watcher
) -> Network:
    streams = [x for x in streams_in(network.graph, products) if x.makers and x.readers]
    near = dict.fromkeys(x for stream in streams for x in (*stream.makers, *stream.readers))
    wanted = {(x.x, x.axis): x.geometry.in_channels for x in near}
    wanted |= {(x.node.outputs[0], x.axis): len(x.bias) for x in near}
    wanted |= {(x, 1 - x.rank): len(each.makers[0].bias) for each in streams for x in each.tensors}
    found = _spreads(network, wanted, watcher)
    spreads = {x: found[x, 1 - x.rank] for stream in streams for x in stream.tensors}
    layers = {x: _Layer(x, found[x.x, x.axis], found[x.node.outputs[0], x.axis]) for x in near}
    factors = [np.ones(len(stream.makers[0].bias)) for stream in streams]
    for _ in range(_SWEEPS):
        watcher.progress("Equalizing channels")
        for stream, current in zip(streams[::-1], factors[::-1], strict=True):
            makers, readers = ([layers[x] for x in each] for each in (stream.makers, stream.readers))
            worth = np.sum([(x.worth * x.gains).sum(1).ravel() for x in readers], 0)
            worth /= worth @ np.mean([spreads[x.x].squares / spreads[x.x].count for x in stream.readers], 0)
            if not np.isfinite(worth).all():
                continue
            for maker in makers:
                maker.worth = worth.reshape(maker.after.shape)
            terms = [_Term(1, _sizes(spreads[x]), worth) for x in stream.tensors if x in rounded]
            terms += [*(term for x in makers for term in x.as_maker()), *(x.as_reader() for x in readers)]
            better = _least_noisy(terms, current, *_bounds(stream, spreads))
            if np.isfinite(better).all():
                current[:] = better
                for maker in makers:
                    maker.after = better.reshape(maker.after.shape)
                for reader in readers:
                    reader.before = better.reshape(reader.before.shape)
    pairs = zip(streams, factors, strict=True)
    return balanced(network, [Balance(x.readers, f.astype(FLOAT32), m) for x, f in pairs for m in x.makers])
