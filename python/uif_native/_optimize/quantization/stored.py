"""The forms that need no samples: narrow weights alone, and dynamic int8."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from ..._graph.builder import Builder
from ..._graph.graph import Node, Value, Work
from ..._graph.ports import Network
from ..._graph.weights import has_stored_weights, output_axis
from ..._spec.narrow import narrow_dtype
from ..._spec.types import FLOAT32, UINT8, Array
from ..editing import Operands, all_nodes, edited
from ..products import Product, product_of
from .rounding import Grid, Rounded, round_layer, round_weights

HALVES = ("float16", "bfloat16")
# A smaller or narrower table is not worth an error, and is likelier to hold coordinates than embeddings.
_SMALLEST_TABLE, _NARROWEST_TABLE = 1 << 14, 16


def _weights(node: Node) -> dict[int, tuple[Array, int]]:
    """By their place among the operands: its stored float32 weights, and the axis of their scales."""
    axes = {}
    if node.op in ("Conv", "ConvTranspose", "MatMul", "Linear") and has_stored_weights(node):
        axes = {1: output_axis(node)}
    elif node.op in ("RNN", "GRU", "LSTM"):
        axes = {1: 1, 2: 1}
    elif node.op == "Gather" and (table := node.operand(0).constant) is not None and table.ndim == 2:
        is_large = table.size >= _SMALLEST_TABLE and table.shape[1] >= _NARROWEST_TABLE
        axes = {0: 0} if is_large and node.attributes.get("axis", 0) in (0, -2) else {}
    arrays = {place: node.operand(place).constant for place in axes}
    return {place: (x, axes[place]) for place, x in arrays.items() if x is not None and x.dtype == FLOAT32}


def dequantized(add: Builder, weights: Rounded) -> Value:
    integers, zero_points = (
        Value.of(weights.integers, f"{add.name}.int8"),
        np.zeros_like(weights.scales, np.int8),
    )
    return add("DequantizeLinear", integers, weights.scales, zero_points, axis=weights.axis)


def on_grid(add: Builder, x: Value | None, grid: Grid) -> Value:
    return add("DequantizeLinear", add("QuantizeLinear", x, *grid), *grid)


def _widened(add: Builder, halves: Array) -> Value:
    """The builder would fold this cast, and so undo it."""
    result, attributes = Value(FLOAT32, halves.shape, add.name), {"to": FLOAT32}
    stored = Value.of(halves, f"{add.name}.{halves.dtype}")
    add.graph.append(
        Node("Cast", [stored], attributes, add.name, Work("cast", FLOAT32, None, attributes)), [result]
    )
    return result


def _looked_up(add: Builder, table: Rounded, indices: Value | None) -> Value:
    """Only the rows that are read become floats, in any runtime."""
    rows = add("Gather", Value.of(table.integers, f"{add.name}.int8"), indices)
    return add("Mul", add("Cast", rows, to=FLOAT32), add("Gather", table.scales[:, None], indices))


class Form:
    """How a network's layers can be quantized. In this one, only their weights are.

    Attributes:
        layers: The names of those that can be.
        computed: Those of them that would also compute in int8.
        refused: Why each of the others cannot be.
    """

    def __init__(self, network: Network, mode: str) -> None:
        self.network, self._half = network, narrow_dtype(mode) if mode in HALVES else None
        self.layers: list[str] = []
        self.computed: set[str] = set()
        self.refused: dict[str, str] = {}
        self._rounded: dict[tuple[str, int], Rounded] = {}
        limit = 65520 if mode == "float16" else 3.39e38
        for node in all_nodes(network.graph):
            if weights := _weights(node):
                if all(array.size and np.abs(array).max() < limit for array, _ in weights.values()):
                    self.layers.append(node.name)
                else:
                    self.refused[node.name] = f"not all of its weights lie within {limit:g} of zero"

    def _refuse(self, name: str, reason: str) -> None:
        self.layers.remove(name)
        self.refused[name] = reason

    def _refuse_inner_products(self) -> None:
        """Samples cannot be watched inside a branch or a loop."""
        outer = {node.name for node in self.network.graph.nodes}
        for node in all_nodes(self.network.graph):
            is_product = node.op in ("Conv", "MatMul", "Linear")
            if is_product and node.name not in outer and node.name in self.layers:
                self._refuse(node.name, "it is in a branch or a loop, where only the other modes reach")

    def finished(self, file: bytes) -> bytes:
        """The written model, as its target wants it."""
        return file

    def details(self, chosen: Collection[str], model: Any) -> dict[str, Any]:
        """The target's own fields of the report."""
        return {}

    def build(self, chosen: Collection[str], *, to_write: bool = False) -> Network:
        """The network with these layers quantized. One that is made `to_write` may not be able to run."""

        def edit(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
            return self.quantize(add, node, operands, to_write) if node.name in chosen else None

        return edited(self.network, edit)

    def rounded(self, node: Node, place: int) -> Rounded:
        if (node.name, place) not in self._rounded:
            self._rounded[node.name, place] = round_weights(*_weights(node)[place])
        return self._rounded[node.name, place]

    def quantize(self, add: Builder, node: Node, operands: Operands, to_write: bool) -> list[Value] | None:
        for place, (array, _) in _weights(node).items():
            if self._half is not None:
                halves = array.astype(self._half)
                operands[place] = _widened(add, halves) if to_write else Value.of(halves.astype(FLOAT32))
            elif node.op == "Gather":
                return [_looked_up(add, self.rounded(node, place), operands[1])]
            else:
                operands[place] = dequantized(add, self.rounded(node, place))
        return None


class Dynamic(Form):
    """Each run finds the range of a layer's input."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, "dynamic")
        products = filter(None, map(product_of, all_nodes(network.graph)))
        self._products = {x.name: x for x in products if x.name in self.layers and not x.geometry.transposed}
        self.computed = set(self._products)
        self._inputs: dict[Value | None, list[Value]] = {}

    def build(self, chosen: Collection[str], *, to_write: bool = False) -> Network:
        self._inputs = {}
        return super().build(chosen)

    def quantize(self, add: Builder, node: Node, operands: Operands, to_write: bool) -> list[Value] | None:
        if node.name not in self.computed:
            return super().quantize(add, node, operands, to_write)
        if operands[0] not in self._inputs:
            self._inputs[operands[0]] = add.outputs_of("DynamicQuantizeLinear", operands[:1], {}, 3)
        return [self._product(add, self._products[node.name], *self._inputs[operands[0]])]

    def _product(self, add: Builder, product: Product, x: Value, scale: Value, zero_point: Value) -> Value:
        if (key := (product.name, 1)) not in self._rounded:
            self._rounded[key] = round_layer(product)
        weights = self._rounded[key]
        if product.is_dense:
            sums = add("MatMulInteger", x, Value.of(weights.integers, f"{product.name}.int8"), zero_point)
        else:  # ONNX Runtime has long had this one for unsigned weights only.
            unsigned = Value.of(weights.integers.view(UINT8) ^ np.uint8(128), f"{product.name}.uint8")
            sums = add(
                "ConvInteger", x, unsigned, zero_point, np.array(128, UINT8), **product.node.attributes
            )
        scales = add("Mul", scale, product.along_channels(weights.scales))
        result = add("Mul", add("Cast", sums, to=FLOAT32), scales)
        return add("Add", result, product.along_channels(product.bias)) if product.bias.any() else result
