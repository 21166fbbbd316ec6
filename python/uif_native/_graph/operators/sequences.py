"""Sequences and optionals. A sequence holds views, so only joining its items copies any data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..._spec.narrow import held_dtype, narrow_name
from ..._spec.types import BOOL, FLOAT32, INT64, DType
from ..bodies import common_sizes, describe_type, opened
from ..builder import Builder
from ..graph import NO_ITEMS, ItemShape, Node, Value, Work
from ..ports import Port
from ..registry import expansion, operator
from ..sizes import Size, Sizes, Unknown, Varying, axis_index, replaced

_SEQUENCES: dict[str, Any] = {"takes_sequences": True}


def _sequence(kind: str, dtype: DType, items: ItemShape, **parameters: Any) -> Work:
    return Work(kind, dtype, None, parameters, container="sequence", item_shape=items)


def _check(sequence: Value | None, *tensors: Value | None) -> None:
    if sequence and not sequence.is_sequence:
        raise TypeError(f"expected a sequence, not a tensor of {sequence.dtype}")
    for tensor in filter(None, tensors):
        if tensor.is_sequence:
            raise TypeError(f"expected a tensor, not {describe_type(tensor)}")


@operator("SequenceEmpty")
def empty_sequence(*, dtype: DType = FLOAT32) -> Work:
    return _sequence("make_sequence", dtype, NO_ITEMS, type=dtype)


@operator("SequenceConstruct")
def make_sequence(first: Value, *others: Value) -> Work:
    shapes: list[ItemShape] = [x.shape for x in (first, *others)]
    return _sequence("make_sequence", first.dtype, functools.reduce(common_sizes, shapes), type=first.dtype)


@operator("SequenceInsert", **_SEQUENCES)
def insert_item(sequence: Value, item: Value, position: Value | None = None) -> Work:
    _check(sequence, item, position)
    return _sequence("insert_item", sequence.dtype, common_sizes(sequence.item_shape, item.shape))


@operator("SequenceErase", **_SEQUENCES)
def erase_item(sequence: Value, position: Value | None = None) -> Work:
    _check(sequence, position)
    return _sequence("erase_item", sequence.dtype, sequence.item_shape)


@operator("SequenceLength", **_SEQUENCES)
def count_items(sequence: Value) -> Work:
    _check(sequence)
    return Work("count_items", INT64, ())


@expansion("SplitToSequence")
def split_into_items(
    add: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    # ONNX says that `split` overrules `keepdims`. PyTorch's unbind relies on ONNX Runtime, where 1 does not.
    if split and split.shape == () and split.constant is not None and split.constant == 1:
        split = None
    keeps_axis = bool(split or keepdims)
    items: ItemShape = None
    if x.shape and -x.rank <= axis < x.rank:
        middle = (None,) if split else (1,) if keepdims else ()
        items = (*x.shape[: axis % x.rank], *middle, *x.shape[axis % x.rank + 1 :])
    work = _sequence("split_into_items", x.dtype, items, axis=axis, keeps_axis=keeps_axis)
    attributes = {"axis": axis, "keepdims": int(keeps_axis)}
    return add.node("SplitToSequence", [x, split] if split else [x], attributes, work)[0]


def _piece_lengths(size: Size, split: Value | None) -> Sequence[int]:
    lengths = split.integers if split else [1]
    if not isinstance(size, int) or min(lengths, default=0) < 1:
        raise Unknown
    if split is None or split.shape == ():
        if size > lengths[0] << 16:
            raise Unknown
        return [min(lengths[0], size - first) for first in range(0, size, lengths[0])]
    if sum(lengths) != size:
        raise Unknown
    return lengths


def _known_item(add: Builder, source: Node | None, position: Value) -> Value:
    """Exporters write a split as a sequence. Without it, sizes stay known and weights stay stored."""
    if source is None or position.shape != ():
        raise Unknown
    (index,) = position.integers
    if source.op == "SequenceConstruct":
        return source.operand(axis_index(index, len(source.inputs)))
    if source.op != "SplitToSequence":
        raise Unknown
    x, axis = source.operand(0), source.parameters["axis"]
    lengths = _piece_lengths(x.sizes[axis_index(axis, x.rank)], source.input(1))
    first = sum(lengths[: axis_index(index, len(lengths))])
    piece = add("Slice", x, starts=[first], ends=[first + lengths[index]], axes=[axis])
    return piece if source.parameters["keeps_axis"] else add("Squeeze", piece, axes=[axis])


@expansion("SequenceAt", **_SEQUENCES)
def item_at(add: Builder, sequence: Value, position: Value) -> Value:
    _check(sequence, position)
    try:
        return _known_item(add, sequence.producer, position)
    except Unknown:
        work = Work("item_at", sequence.dtype, opened(sequence.item_shape))
        return add.step("SequenceAt", [sequence, position], work)


@operator("ConcatFromSequence", **_SEQUENCES)
def join_items(sequence: Value, *, axis: int, new_axis: int = 0) -> Work:
    def result() -> Sizes:
        if (shape := opened(sequence.item_shape)) is None:
            raise Unknown
        index = axis_index(axis, len(shape) + bool(new_axis))
        return (*shape[:index], Varying(), *shape[index:]) if new_axis else replaced(shape, index, Varying())

    _check(sequence)
    return Work("join_items", sequence.dtype, result, {"axis": axis, "new_axis": new_axis})


def _same(x: Value, container: str, kind: str) -> Work:
    return Work(kind, x.dtype, None, container=container, item_shape=x.item_shape, narrow=x.narrow)


@operator("Optional", knows_narrow=True, **_SEQUENCES)
def make_optional(x: Value | None = None, *, type: Port | None = None) -> Work:
    """At run time an optional is just what it holds, or a mark of absence."""
    if x:
        return _same(x, f"optional {x.container}".strip(), "present")
    if type is None:
        raise ValueError("it needs an input or a type")
    dtype, container = held_dtype(type.dtype), f"optional {type.container}".strip()
    return Work("absent", dtype, None, {"type": dtype}, container=container, narrow=narrow_name(type.dtype))


@operator("OptionalGetElement", knows_narrow=True, **_SEQUENCES)
def unwrap(x: Value) -> Work:
    return _same(x, "sequence" * x.is_sequence, "present")


@operator("OptionalHasElement", **_SEQUENCES)
def is_present(x: Value | None = None) -> Work:
    return Work("is_present", BOOL, ())
