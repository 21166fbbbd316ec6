"""Softmax and its logarithm, written out. The one step is quicker, and keeps small logarithms' digits."""

from __future__ import annotations

from ..._spec.types import is_float
from ..builder import Builder
from ..graph import Value
from ..patterns import Named, Op
from ..rewriting import source_of
from .rules import SIMPLIFY

X = Named("x", lambda value: is_float(value.dtype))
SHIFTED = Op("Sub", X, Op("ReduceMax", X, name="peak"))
TOTAL = Op("ReduceSum", Op("Exp", SHIFTED), name="total")


def _kept_axis(reduced: Value) -> int | None:
    node = source_of(reduced)
    axes = node.input(1)
    if axes is None or axes.constant is None or axes.shape != (1,) or not node.attributes.get("keepdims", 1):
        return None
    return int(axes.constant.item())


def _fused(add: Builder, op: str, x: Value, peak: Value, total: Value) -> Value | None:
    axis = _kept_axis(peak)
    return add(op, x, axis=axis) if axis is not None and axis == _kept_axis(total) else None


@SIMPLIFY.rule(Op("Sub", SHIFTED, Op("Log", TOTAL)))
def log_softmax(add: Builder, x: Value, peak: Value, total: Value) -> Value | None:
    return _fused(add, "LogSoftmax", x, peak, total)


@SIMPLIFY.rule(Op("Div", Op("Exp", SHIFTED), TOTAL))
def softmax(add: Builder, x: Value, peak: Value, total: Value) -> Value | None:
    return _fused(add, "Softmax", x, peak, total)
