"""Watches a network's tensors while it runs on the samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..._feeds.stream import Sample
from ..._graph.builder import Builder
from ..._graph.graph import Value
from ..._graph.ports import Network
from ..._spec.types import Array
from ..editing import Copy
from ..products import Product
from ..running import answer, probe
from ..samples import Progress, counted
from ..spool import Spool
from .rounding import Histogram

LARGEST_INPUT = 1e18
UNUSABLE_INPUT = "on the samples, its input is empty, huge or not finite"


class Watcher:
    def __init__(self, samples: Spool[Sample], progress: Progress) -> None:
        self.samples, self.progress = samples, progress

    def watch(self, network: Network, values: Sequence[Value], doing: str) -> Iterator[list[Array]]:
        if values:
            model = probe(network, values)
            for sample in counted(self.samples, len(self.samples), doing, self.progress):
                yield answer(model, sample)

    def fill(self, histograms: Sequence[Histogram], network: Network, values: Sequence[Value]) -> None:
        for arrays in self.watch(network, values, "Finding ranges"):
            for histogram, array in zip(histograms, arrays, strict=True):
                histogram.add(array)

    def histograms(self, network: Network, values: Sequence[Value]) -> dict[Value, Histogram]:
        """Of those values that stay finite and are never huge."""
        bounds = np.zeros((len(values), 2))
        for arrays in self.watch(network, values, "Measuring results"):  # A NaN stays, and fails the bound.
            bounds = np.maximum(bounds, [(-x.min(initial=0), x.max(initial=0)) for x in arrays])
        pairs = zip(values, bounds, strict=True)
        found = {x: Histogram(-ends[0], ends[1]) for x, ends in pairs if ends.max() < LARGEST_INPUT}
        self.fill(list(found.values()), network, list(found))
        return found

    def mean_gaps(
        self,
        network: Network,
        products: Sequence[Product],
        rounded: Callable[[Builder, Product, Value], Value],
    ) -> list[Array]:
        """By channel, how far each layer's result lies above what `rounded` makes of the same input."""
        copy = Copy(network.graph.inputs)
        for node in network.graph.nodes:
            copy.visit(node)
        add = copy.add
        gaps = [add("Sub", copy[x.node.outputs[0]], rounded(add, x, copy[x.x])) for x in products]
        sums, counts = [np.zeros(len(x.bias)) for x in products], np.zeros(len(products))
        for arrays in self.watch(network._replace(graph=add.graph), gaps, "Correcting biases"):
            for place, rows in enumerate(map(Product.by_channel, products, arrays)):
                sums[place] += rows.sum(1)
                counts[place] += rows.shape[1]
        return [total / max(count, 1) for total, count in zip(sums, counts, strict=True)]
