"""Takes a network through the steps of this folder, and builds its QDQ form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from ...._feeds.stream import Sample
from ...._graph.builder import Builder
from ...._graph.graph import Node, Value, Work
from ...._graph.ports import Network
from ...._spec.types import FLOAT32, Array
from ...editing import Copy, Operands
from ...products import Product, products_in
from ...samples import Progress
from ...spool import Spool
from ..stored import Form, on_grid
from ..watching import LARGEST_INPUT, Watcher
from .arithmetic import as_on_the_device
from .equalizing import equalized
from .file import for_vitis
from .positions import (
    MOST_BIAS_SHIFT,
    POSITIONS,
    Positions,
    best_position,
    grid_at,
    integers_at,
    stored_errors,
)
from .region import Unit, tensors_of, units_in
from .spelling import respelled
from .weights import rounded_weights

_NAMES_IN_FILES = {"Linear": "MatMul", "Affine": "BatchNormalization", "Attend": "Attention"}


def _stored(add: Builder, integers: Array, position: int, name: str) -> Value:
    return add("DequantizeLinear", Value.of(integers, f"{name}.int8"), *grid_at(position))


def _has_bias(layer: Product) -> bool:
    return not layer.is_dense or len(layer.x.shape or ()) == 2


class Vitis(Form):
    def __init__(self, network: Network, samples: Spool[Sample], progress: Progress, symmetric: bool) -> None:
        """This form is symmetric, whatever was asked."""
        super().__init__(respelled(network), "static")
        watcher = Watcher(samples, progress)
        self._barred: set[str] = set()  # Nodes other than layers that must stay in float.
        self._refuse_inner_products()
        self._find_products()
        self.network = equalized(self.network, self._products, set(tensors_of(self._units())), watcher)
        self._find_products()
        self._positions = self._place(watcher)
        layers = [self._products[name] for name in self.layers]
        positions = {x: self._positions[x.node, "weights"] for x in layers}
        self._weights = rounded_weights(self.network, positions, watcher)
        self._biases: dict[str, Array] = {}
        self._correct_biases(list(filter(_has_bias, layers)), watcher)
        self.computed = set(self.layers)

    def _find_products(self) -> None:
        products = products_in(self.network.graph)
        for name in list(self.layers):
            if (layer := products.get(name)) is None or layer.x.narrow:
                self._refuse(name, "only float32 convolutions and products with stored biases have this form")
            elif max(np.abs(layer.weights).max(), np.abs(layer.bias).max()) >= LARGEST_INPUT:
                self._refuse(name, f"not all of its weights lie within {LARGEST_INPUT:g} of zero")
        self._products = {name: products[name] for name in self.layers}

    def _units(self, chosen: Collection[str] | None = None) -> list[Unit]:
        return units_in(self.network.graph, set(self.layers) if chosen is None else chosen, self._barred)

    def _leave_out(self, node: Node, reason: str) -> None:
        if node.name in self.layers:
            self._refuse(node.name, reason)
        self._barred.add(node.name)

    def _place(self, watcher: Watcher) -> Positions:
        """Leaves nodes in float until all of the others fit."""
        tensors = tensors_of(self._units())
        histograms = watcher.histograms(self.network, [x for x in tensors if x.constant is None])
        errors: dict[Hashable, Array] = {x: y.mean_errors(2.0**-POSITIONS) for x, y in histograms.items()}
        errors.update({x: stored_errors(x.constant) for x in tensors if x.constant is not None})
        for layer in self._products.values():
            errors[layer.node, "weights"] = stored_errors(layer.weights)
            if layer.bias.any():
                errors[layer.node, "bias"] = stored_errors(layer.bias)
        while True:
            units = self._units()
            if unusable := [x.node for x in units if not all(y in errors for y in tensors_of([x]))]:
                for node in unusable:
                    self._leave_out(node, "on the samples, its input or its result is huge or not finite")
            elif (positions := Positions(units, errors)).misfits:
                self._leave_out(positions.misfits[0], "its scales lie too far apart for the device's shifts")
            else:
                return positions

    def _correct_biases(self, layers: list[Product], watcher: Watcher) -> None:
        def rounded(add: Builder, layer: Product, x: Value) -> Value:
            weights = _stored(add, self._weights[layer.name], self._positions[layer.node, "weights"], "")
            return layer.with_operands(
                add, on_grid(add, x, grid_at(self._positions[layer.x])), weights, layer.bias
            )

        for layer, gap in zip(layers, watcher.mean_gaps(self.network, layers, rounded), strict=True):
            self._biases[layer.name] = layer.bias + gap

    def _layer(self, add: Builder, layer: Product, x: Value | None, to_write: bool) -> Value:
        integers, position = self._weights[layer.name], self._positions[layer.node, "weights"]
        weights = _stored(add, integers, position, layer.name)
        if not _has_bias(layer):
            return add("MatMul", x, weights)
        of_sums, floats = position + self._positions[layer.x], self._biases[layer.name]
        place = min(max(best_position(stored_errors(floats)), of_sums - MOST_BIAS_SHIFT), of_sums)
        bias = _stored(add, integers_at(floats, place), place, f"{layer.name}.bias")
        if not (layer.is_dense and to_write):
            return layer.with_operands(add, x, weights, bias)
        # The builder would expand a Gemm, and a file then has a MatMul and an Add with no rounding between.
        rows = _stored(add, np.ascontiguousarray(integers.T), position, layer.name)
        work = Work("gemm", FLOAT32, layer.node.outputs[0].shape)
        return add.node("Gemm", [x, rows, bias], {"alpha": 1.0, "beta": 1.0, "transB": 1}, work)[0]

    def build(self, chosen: Collection[str], *, to_write: bool = False) -> Network:
        graph, units = self.network.graph, self._units(chosen)
        in_int8 = {node: unit for unit in units for node in unit if node}
        made = {x for unit in units for x in unit.results}
        rounded: dict[Value, Value] = {}

        def once(add: Builder, x: Value) -> Value:
            if x not in rounded:
                position = self._positions[x]
                if x.constant is None:
                    rounded[x] = on_grid(add, copy[x], grid_at(position))
                else:
                    rounded[x] = _stored(add, integers_at(x.constant, position), position, x.name)
            return rounded[x]

        def edit(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
            unit = in_int8.get(node)
            for place, x in enumerate(node.inputs):
                if x and (x in made or (unit and x in unit.operands)):
                    operands[place] = once(add, x)
            if node.name in chosen:
                return [self._layer(add, self._products[node.name], operands[0], to_write)]
            return as_on_the_device(add, node, operands) if unit else None

        copy = Copy(graph.inputs, edit)
        for node in graph.nodes:
            copy.visit(node)
        copy.add.graph.finish([once(copy.add, x) if x in made else copy[x] for x in graph.outputs])
        return self.network._replace(graph=copy.add.graph)

    def finished(self, file: bytes) -> bytes:
        return for_vitis(file)

    def details(self, chosen: Collection[str], model: Any) -> dict[str, Any]:
        in_int8 = {node for unit in self._units(chosen) for node in unit}
        others = (x for x in self.network.graph.nodes if x not in in_int8 and x.outputs[0].dtype == FLOAT32)
        counts = Counter(_NAMES_IN_FILES.get(node.op, node.op) for node in others)
        return {"opset": model.opset_import[0].version, "float_operators": dict(counts.most_common())}
