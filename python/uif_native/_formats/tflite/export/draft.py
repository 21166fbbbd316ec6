"""A subgraph as it is being written, and where each of the graph's values lies in it.

A tensor may hold a value with its axes in any order, and may hold it quantized. So a Transpose, a
DequantizeLinear and most QuantizeLinear nodes write nothing, and a conversion is written only where an
operator needs another form than there is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.folding import is_stored, stored
from ...._graph.graph import Node, Value
from ...._graph.lower.quantized import encoding_of
from ...._graph.sizes import Size, Sizes, Varying
from ...._spec.types import FLOAT32, INT32, Array, DType, Shape
from ..schema import PORT_TYPES, Operation, Quantization, Tensor
from .spelling import Unwritable, at_one_sample

INT8 = np.dtype(np.int8)
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class Levels(NamedTuple):
    """What the integers of an int8 tensor stand for."""

    scale: float
    zero_point: int

    @property
    def bounds(self) -> Bounds:
        """Whatever lies within them rounds to a level that is not cut off."""
        return (-127.5 - self.zero_point) * self.scale, (126.5 - self.zero_point) * self.scale

    def of(self, values: Array) -> Array:
        return np.array(np.clip(np.rint(values / np.float32(self.scale)) + self.zero_point, -128, 127), INT8)


class Held(NamedTuple):
    tensor: int
    order: Shape  # The value's axis for each of the tensor's.
    levels: Levels | None = None
    bounds: Bounds = UNBOUNDED  # A clamp to these, or to wider ones, would change nothing.


def plain(rank: int) -> Shape:
    return tuple(range(rank))


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1) if rank > 2 else plain(rank)


def lies_alike(sizes: Sizes, first: Shape, second: Shape) -> bool:
    """Whether two orders differ only in where the axes of size one are."""
    return [x for x in first if sizes[x] != 1] == [x for x in second if sizes[x] != 1]


def levels_of(node: Node) -> Levels | None:
    """Those of a QuantizeLinear or DequantizeLinear node, with one scale and 8 bits. uint8 is shifted."""
    encoding = encoding_of(node)
    return encoding and Levels(encoding.scale, encoding.zero_point - 128 * (encoding.dtype == np.uint8))


def levels_for(values: Array) -> Levels:
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    scale = float(np.float32((high - low) / 255)) or 1.0
    return Levels(scale, round(-128 - low / scale))


class Draft:
    def __init__(self, batch: Size) -> None:
        self.tensors: list[Tensor] = []
        self.operations: list[Operation] = []
        self.held: dict[Value, Held] = {}
        self.name = ""  # Of the node that is being written.
        self._batch = {(), *batch.terms} if isinstance(batch, Varying) else {()}
        self._converted: dict[object, Held] = {}

    def tensor(self, dtype: DType, sizes: Sequence[Size], levels: Levels | None = None) -> int:
        if dtype.name not in PORT_TYPES or dtype.name == "float64":
            raise Unwritable(f"on the type {dtype}")
        if any(isinstance(size, Varying) and not size.terms.keys() <= self._batch for size in sizes):
            raise Unwritable("with a size that only a run decides")
        signature = tuple(size if isinstance(size, int) else -1 for size in sizes)
        shift = 128 * (dtype == np.uint8)
        quantization = levels and Quantization(
            np.array([levels.scale], FLOAT32), np.array([levels.zero_point + shift])
        )
        name = f"{self.name};{len(self.tensors)}"
        self.tensors.append(Tensor(name, dtype.name, at_one_sample(sizes), signature, None, quantization))
        return len(self.tensors) - 1

    def constant(self, array: Array, levels: Levels | Quantization | None = None) -> int:
        index = self.tensor(array.dtype, array.shape, levels if isinstance(levels, Levels) else None)
        tensor = self.tensors[index]._replace(data=np.ravel(array).view(np.uint8))
        self.tensors[index] = (
            tensor._replace(quantization=levels) if isinstance(levels, Quantization) else tensor
        )
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, INT32))

    def write(
        self,
        name: str,
        inputs: Sequence[int],
        result: Value,
        order: Shape,
        levels: Levels | None = None,
        options: tuple[str, Mapping[str, Any]] = ("", {}),
        dtype: DType | None = None,
    ) -> Held:
        """Adds an operator whose output holds `result`. `options` are a table's name, and its fields."""
        dtype = dtype or (INT8 if levels else result.dtype)
        output = self.tensor(dtype, [result.sizes[axis] for axis in order], levels)
        self.operations.append(Operation(name, tuple(inputs), (output,), options[1], options[0]))
        return Held(output, order, levels, levels.bounds if levels else UNBOUNDED)

    def reshape(self, held: Held, result: Value, order: Shape) -> Held:
        sizes = [size if isinstance(size, int) else -1 for size in (result.sizes[axis] for axis in order)]
        if sizes.count(-1) > 1:
            raise Unwritable("with two sizes that vary")
        inputs = [held.tensor, self.integers(sizes)]
        return self.write("RESHAPE", inputs, result, order, held.levels)._replace(bounds=held.bounds)

    def ordered(self, value: Value, order: Shape) -> Held:
        """A value that is not stored, with its axes in that order."""
        held = self.held[value]
        key = held.tensor, tuple(map(held.order.index, order))
        if held.order != order and key not in self._converted:
            if lies_alike(value.sizes, held.order, order):
                self._converted[key] = self.reshape(held, value, order)
            else:
                inputs = [held.tensor, self.integers(key[1])]
                self._converted[key] = self.write("TRANSPOSE", inputs, value, order, held.levels)
        return held if held.order == order else held._replace(tensor=self._converted[key].tensor, order=order)

    def requantized(self, value: Value, held: Held, levels: Levels | None) -> Held:
        """With other levels; or, without any, as floats."""
        if held.levels == levels:
            return held
        if (key := (held.tensor, levels)) not in self._converted:
            name, dtype = ("QUANTIZE", INT8) if levels else ("DEQUANTIZE", FLOAT32)
            self._converted[key] = self.write(name, [held.tensor], value, held.order, levels, dtype=dtype)
        return self._converted[key]._replace(order=held.order)

    def operand(self, value: Value, order: Shape, levels: Levels | bool | None) -> int:
        """Its tensor, with those levels or as floats. With True, it is quantized by any levels."""
        if not is_stored(value):
            held = self.ordered(value, order)
            return held.tensor if levels is True else self.requantized(value, held, levels or None).tensor
        array = stored(value)
        array = array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)
        if not levels:
            return self.constant(array)
        if array.dtype.kind != "f":
            raise Unwritable("on stored integers beside quantized ones")
        chosen = (
            ((value.producer and levels_of(value.producer)) or levels_for(array))
            if levels is True
            else levels
        )
        return self.constant(chosen.of(array), chosen)

    def is_quantized(self, values: Sequence[Value]) -> bool:
        """Whether all are, but for constants, which can be made so."""
        computed = [self.held[x].levels for x in values if not is_stored(x)]
        return all(computed) and all(np.isfinite(stored(x)).all() for x in values if is_stored(x))

    def order_of(self, values: Sequence[Value]) -> Shape:
        """The order that one of them has already. An image's comes first."""
        orders = [self.held[x].order for x in values if not is_stored(x)]
        return next((order for order in orders if order != plain(len(order))), orders[0])
