"""Finds attention that is written out, and spares it the copies that exporters make of its keys and values.

This is no part of simplifying, because ONNX's Attention means something else: it does not broadcast its
operands, and it gives zeros for a row that is all masked.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._spec.types import BOOL, FLOAT32
from ..builder import Builder
from ..folding import is_stored
from ..graph import Value, Work
from ..patterns import Named, Op, Pattern, about
from ..rewriting import source_of
from .passes import PREPARE

# With less than this on an axis, setting up a head would take longer than its products.
_FEWEST_COLUMNS, _FEWEST_KEYS = 8, 16


def _found(pattern: Pattern, value: Value) -> dict[str, Value]:
    return next(pattern.match(value, {}), {})


def _number(name: str) -> Pattern:
    return Named(name, lambda x: x.dtype == FLOAT32 and x.constant is not None and x.constant.size == 1)


def _item(value: Value) -> float:
    assert value.constant is not None
    return float(value.constant.item())


X, SHAPE = Named("x"), Named("shape")
SCALED = Op("Mul Div", X, _number("factor"), sole=True)
MASKED = Op("Add", X, Named("mask"), sole=True)
FLAGS = Named("flags", lambda x: x.dtype == BOOL)
FILLED = Op("Where", FLAGS, X, _number("fill"), sole=True) | Op("Where", FLAGS, _number("fill"), X, sole=True)
REPEATED = Op(
    "Reshape",
    Op("Expand", Named("heads", lambda x: len(x.shape or ()) == 5), name="x"),
    SHAPE,
    name="reshaped",
)
# How PyTorch's newer exporter swaps the last two of four axes.
SWAPPED = Op("Reshape", Op("Transpose", Op("Reshape", X, Named("matrices")), name="flipped"), SHAPE)
SOFTMAX = Op("Softmax", Named("scores"), name="softmax")
GUARDED = Op("Where", Op("IsNaN", SOFTMAX, sole=True), about(0), Named("softmax"), name="guard", sole=True)


def _unscaled(value: Value) -> tuple[Value, float]:
    """A factor so far from one that it decides what overflows stays where it is."""
    found = _found(SCALED, value)
    if not found or not 1e-6 < abs(factor := _item(found["factor"])) < 1e6:
        return value, 1
    if found["factor"].rank > len(found["x"].shape or ()):
        return value, 1
    return found["x"], factor if source_of(value).op == "Mul" else 1 / factor


class _Scores(NamedTuple):
    q: Value
    k: Value  # transposed
    scale: float
    flags: Value | None
    filling: dict[str, Any]
    masks: tuple[Value, ...] = ()


def _scores(value: Value, most_masks: int = 2) -> _Scores | None:
    for terms in MASKED.match(value, {}) if most_masks else ():
        if inner := _scores(terms["x"], most_masks - 1):
            return inner._replace(masks=(*inner.masks, terms["mask"]))
    flags, filling = None, {}
    if found := _found(FILLED, value):
        filling = {"fill": _item(found["fill"]), "fills_when": source_of(value).inputs[1] is found["fill"]}
        flags, value = found["flags"], found["x"]
        if found["fill"].rank > len(value.shape or ()):
            return None
    value, scale = _unscaled(value)
    if not (found := _found(Op("MatMul", Named("q"), Named("k"), sole=True), value)):
        return None
    (q, q_scale), (k, k_scale) = _unscaled(found["q"]), _unscaled(found["k"])
    return _Scores(q, k, scale * q_scale * k_scale, flags, filling)


def _untransposed(add: Builder, k: Value) -> Value:
    order = [*range(k.rank - 2), k.rank - 1, k.rank - 2]
    if k.producer and k.producer.op == "Transpose" and [*(k.producer.attributes.get("perm") or ())] == order:
        return k.producer.operand(0)
    if (found := _found(SWAPPED, k)) and len(found["x"].shape or ()) == 4:
        batch, heads, keys, depth = found["x"].sizes
        is_swap = [*(source_of(found["flipped"]).attributes.get("perm") or ())] == [0, 2, 1]
        if (
            is_swap
            and _is_shape(found["matrices"], -1, keys, depth)
            and _is_shape(found["shape"], batch, heads, depth, keys)
        ):
            return found["x"]
    return add("Transpose", k, perm=order)


def _is_shape(shape: Value, *sizes: object) -> bool:
    return (shape.elements if shape.constant is None else tuple(shape.constant.ravel().tolist())) == sizes


def _stand_in(add: Builder, reshaped: Value) -> Value:
    """A tensor of the same shape that repeats one element, and so takes no copy to reshape."""
    node = source_of(reshaped)
    blank = add("ConstantOfShape", add("Shape", node.operand(0)), value=np.zeros(1, BOOL))
    return add("Reshape", blank, node.inputs[1], **node.attributes)


@PREPARE.rule(Op("Shape", REPEATED, name="result"))
def measure_without_repeating(add: Builder, reshaped: Value, result: Value, **others: Value) -> Value:
    return add("Shape", _stand_in(add, reshaped), **source_of(result).attributes)


def _operands(add: Builder, q: Value, k: Value, v: Value, mask: Value | None) -> list[Value | None]:
    """The first six inputs of either step, which checks in each run that the heads are only repeated."""
    if not (_found(REPEATED, k) and _found(REPEATED, v)):
        return [q, k, v, mask, None, None]
    shapes = (add("Shape", _stand_in(add, x)) for x in (k, v))
    return [q, source_of(k).operand(0), source_of(v).operand(0), mask, *shapes]


@PREPARE.rule(Op("Attend", name="result"))
def share_repeated_heads(add: Builder, result: Value) -> Value | None:
    node = source_of(result)
    q, k, v, mask, _, _, *others = node.step_inputs()
    if not (q and k and v) or (inputs := _operands(add, q, k, v, mask))[1] is k:
        return None
    return add.step(node.op, [*inputs, *others], Work(node.kind, result.dtype, result.shape, node.parameters))


@PREPARE.rule(Op("MatMul", SOFTMAX | GUARDED, Named("v"), name="result"))
def fuse_attention(
    add: Builder, scores: Value, softmax: Value, v: Value, result: Value, guard: Value | None = None
) -> Value | None:
    if softmax.uses != (2 if guard else 1) or not softmax.shape or not 2 <= len(result.shape or ()) <= 4:
        return None
    if source_of(softmax).attributes.get("axis", -1) not in (-1, softmax.rank - 1):
        return None
    parts = _scores(scores)
    if parts is None or not _is_worth_fusing(parts.q, parts.k, v) or (guard and guard.rank != softmax.rank):
        return None
    first, second, *_ = *parts.masks, None, None
    inputs = [*_operands(add, parts.q, _untransposed(add, parts.k), v, first), parts.flags, second]
    parameters = {"scale": parts.scale, "guarded": guard is not None, **parts.filling}
    return add.step("Attend", inputs, Work("softmax_product", result.dtype, result.shape, parameters))


def _is_worth_fusing(q: Value, k: Value, v: Value) -> bool:
    """Products with stored weights are better as layers."""
    if any(x.dtype != FLOAT32 or len(x.shape or ()) < 2 for x in (q, k, v)) or is_stored(k) or is_stored(v):
        return False
    limits = (q.sizes[-1], _FEWEST_COLUMNS), (v.sizes[-1], _FEWEST_COLUMNS), (v.sizes[-2], _FEWEST_KEYS)
    return not any(isinstance(size, int) and size < fewest for size, fewest in limits)


@PREPARE.rule(
    Op("TensorScatter", Op("Concat", Named("cache"), Named("more"), name="both", sole=True), name="result")
)
def extend_while_scattering(
    add: Builder, cache: Value, more: Value, both: Value, result: Value
) -> Value | None:
    node, joining = source_of(result), source_of(both)
    if len(joining.inputs) != 2 or joining.attributes["axis"] != node.parameters["axis"]:
        return None
    return add.variant(node, result, [cache, node.inputs[1], node.input(2), more])
