"""Static int8, in QDQ form. Three passes over the samples find the balances, the grids and the biases."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._feeds.stream import Sample
from ..._graph.builder import Builder
from ..._graph.graph import Graph, Node, Value
from ..._graph.ports import Network
from ..._spec.types import FLOAT64, INT32, Array
from ..editing import Copy, Operands
from ..products import Product, products_in, sharing_inputs
from ..samples import Progress
from ..spool import Spool
from .balancing import Balance, Spread, balanced, best_balance
from .placement import held_in_bytes
from .rounding import Grid, Histogram, Rounded, round_layer
from .stored import Form, dequantized, on_grid
from .watching import LARGEST_INPUT, UNUSABLE_INPUT, Watcher

_LARGEST_BIAS = 2**29  # in steps of the sums, which must stay within int32


class _Layer(NamedTuple):
    grid: Grid  # of its input
    weights: Rounded
    bias: Array

    def applied(self, add: Builder, product: Product, rounded_input: Value | None) -> Value:
        bias: Value | Array = self.bias
        if not product.is_dense:  # Runtimes expect a convolution's bias in the steps of its sums.
            scales = self.grid.scale * self.weights.scales
            steps = np.rint(self.bias / scales.astype(FLOAT64)).clip(-2 * _LARGEST_BIAS, 2 * _LARGEST_BIAS)
            bias = add("DequantizeLinear", steps.astype(INT32), scales, np.zeros(len(steps), INT32), axis=0)
        return product.with_operands(add, rounded_input, dequantized(add, self.weights), bias)


class Static(Form):
    def __init__(self, network: Network, samples: Spool[Sample], progress: Progress, symmetric: bool) -> None:
        super().__init__(network, "static")
        self._watcher = Watcher(samples, progress)
        self._refuse_inner_products()
        products = [x for x in products_in(network.graph).values() if x.name in self.layers]
        families = self._spreads(sharing_inputs(x for x in products if not x.geometry.transposed))
        found = [best_balance(family, spread) for family, spread in families]
        found = [x if x and self._can_take(x) else None for x in found]
        self._balances = list(filter(None, found))
        histograms = [
            Histogram(*spread.bounds(balance.factors if balance else 1.0))
            for (_, spread), balance in zip(families, found, strict=True)
        ]
        even = balanced(network, self._balances)
        after = products_in(even.graph)
        self._watcher.fill(histograms, even, [after[family[0].name].x for family, _ in families])
        self._layers: dict[str, _Layer] = {}
        for (family, _), histogram in zip(families, histograms, strict=True):
            grid = histogram.best_grid(symmetric=symmetric)
            for product in (after[x.name] for x in family):
                least = np.abs(product.bias, dtype=FLOAT64) / grid.scale / _LARGEST_BIAS
                self._layers[product.name] = _Layer(grid, round_layer(product, least), product.bias)
        self.computed = set(self._layers)
        self._correct_biases(even, [after[name] for name in self._layers])

    def _can_take(self, balance: Balance) -> bool:
        return True

    def _held(self, graph: Graph, grids: Mapping[str, Grid], chosen: Collection[str]) -> dict[Value, Grid]:
        """The tensors that are rounded for all their readers."""
        return held_in_bytes(graph, grids)

    def _spreads(self, families: list[list[Product]]) -> list[tuple[list[Product], Spread]]:
        spreads = [Spread(family[0].geometry.in_channels) for family in families]
        for arrays in self._watcher.watch(
            self.network, [family[0].x for family in families], "Measuring channels"
        ):
            for family, spread, array in zip(families, spreads, arrays, strict=True):
                spread.add(family[0].by_channel(array))
        usable = []
        for family, spread in zip(families, spreads, strict=True):
            if spread.count and spread.squares.sum() < LARGEST_INPUT**2:
                usable.append((family, spread))
            else:
                for product in family:
                    self._refuse(product.name, UNUSABLE_INPUT)
        return usable

    def _correct_biases(self, network: Network, products: Sequence[Product]) -> None:
        """Rounding the weights and clipping the input shift each channel's mean, which the bias undoes."""

        def rounded(add: Builder, product: Product, x: Value) -> Value:
            layer = self._layers[product.name]
            return layer.applied(add, product, on_grid(add, x, layer.grid))

        for product, gap in zip(products, self._watcher.mean_gaps(network, products, rounded), strict=True):
            bias = (product.bias + gap).astype(product.bias.dtype)
            self._layers[product.name] = self._layers[product.name]._replace(bias=bias)

    def build(self, chosen: Collection[str], *, to_write: bool = False) -> Network:
        useful = [x for x in self._balances if x.maker or any(each.name in chosen for each in x.readers)]
        network = balanced(self.network, useful)
        layers = {name: layer for name, layer in self._layers.items() if name in chosen}
        products = products_in(network.graph)
        held = self._held(network.graph, {name: layer.grid for name, layer in layers.items()}, chosen)
        rounded: dict[tuple[Value, int], Value] = {}

        def once(add: Builder, x: Value, copied: Value | None, grid: Grid) -> Value:
            if (x, id(grid)) not in rounded:
                rounded[x, id(grid)] = on_grid(add, copied, grid)
            return rounded[x, id(grid)]

        def edit(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
            layer = layers.get(node.name)
            for place, x in enumerate(node.inputs):
                grid = layer.grid if layer and not place else x and held.get(x)
                if x and grid:
                    operands[place] = once(add, x, operands[place], grid)
            if layer:
                return [layer.applied(add, products[node.name], operands[0])]
            return self.quantize(add, node, operands, to_write) if node.name in chosen else None

        copy = Copy(network.graph.inputs, edit)
        for node in network.graph.nodes:
            copy.visit(node)
        outputs = [
            once(copy.add, x, copy[x], held[x]) if x in held else copy[x] for x in network.graph.outputs
        ]
        copy.add.graph.finish(outputs)
        return network._replace(graph=copy.add.graph)
