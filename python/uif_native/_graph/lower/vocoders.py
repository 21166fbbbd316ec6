"""What speech synthesisers put between their convolutions, written out as a dozen passes over memory."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32
from ..builder import Builder
from ..graph import Value, Work
from ..patterns import Named, Op
from ..rewriting import source_of
from ..sizes import Unknown
from .passes import PREPARE


def _float32(name: str) -> Named:
    return Named(name, lambda value: value.dtype == FLOAT32)


X, GAPS = _float32("x"), Named("gaps")
_GAPS = Op("Sub", X, Op("ReduceMean", X, name="mean"), name="gaps")
_VARIANCE = Op("ReduceMean", Op("Mul", GAPS, GAPS), name="variance")
_SINE = Op("Sin", Op("Mul", X, _float32("frequency")), name="sine")


def _is_of_each_channel(mean: Value, rank: int) -> bool:
    node = source_of(mean)
    try:
        axes = axes_input.integers if (axes_input := node.input(1)) else []
    except Unknown:
        return False
    is_kept = node.attributes.get("keepdims", 1) == 1
    return is_kept and sorted(axis + rank * (axis < 0) for axis in axes) == list(range(2, rank))


@PREPARE.rule(Op("Div", _GAPS, Op("Sqrt", Op("Add", _VARIANCE, _float32("epsilon")))))
def instance_norm(
    add: Builder, x: Value, mean: Value, gaps: Value, variance: Value, epsilon: Value
) -> Value | None:
    if x.shape is None or x.rank < 3 or not isinstance(channels := x.sizes[1], int) or not channels:
        return None
    if epsilon.constant is None or epsilon.constant.size != 1 or epsilon.rank > x.rank:
        return None
    if not (_is_of_each_channel(mean, x.rank) and _is_of_each_channel(variance, x.rank)):
        return None
    ones = np.ones(channels, FLOAT32)
    return add("InstanceNormalization", x, ones, 0 * ones, epsilon=epsilon.constant.item())


_SCALED = Op("Mul", Op("group_norm", name="x"), _float32("scale"), sole=True)


@PREPARE.rule(Op("Add", _SCALED, _float32("shift"), name="result"))
def modulate(add: Builder, x: Value, scale: Value, shift: Value, result: Value) -> Value:
    """Only after a normalisation: elsewhere, a model may rely on how the product is rounded."""
    return add.step(
        "Mul+Add", [x, scale, shift], Work("compound", FLOAT32, result.shape, {"formula": "affine"})
    )


@PREPARE.rule(Op("Add", X, Op("Mul", Op("Mul", _SINE, Named("sine")), _float32("gain")), name="result"))
def snake(add: Builder, x: Value, frequency: Value, sine: Value, gain: Value, result: Value) -> Value:
    return add.step(
        "Snake", [x, frequency, gain], Work("compound", FLOAT32, result.shape, {"formula": "snake"})
    )
