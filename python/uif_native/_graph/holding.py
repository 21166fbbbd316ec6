"""Follows which narrow type each value stands for. Most operators see only the type that holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._spec.narrow import NARROW, STRING, narrow_dtype, narrow_name
from .._spec.types import Array, DType
from . import texts
from .graph import Graph, Value

# Those that read strings, or only move or compare them. Any other would compute on their handles.
_ON_STRINGS = frozenset(
    (
        *("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Unique"),
        *("Equal", "NonZero", "Shape", "Size", "RandomNormalLike", "RandomUniformLike", "OptionalHasElement"),
        *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Split"),
        *("Concat", "Tile", "Pad", "Trilu", "Where", "OneHot", "DepthToSpace", "SpaceToDepth", "Compress"),
        *("Gather", "GatherElements", "GatherND", "ai.onnx.ml.ArrayFeatureExtractor", "ReverseSequence"),
        *("Scatter", "ScatterElements", "ScatterND", "TensorScatter", "Resize", "Upsample"),
        *("SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert", "SequenceLength"),
        *("SplitToSequence", "ConcatFromSequence"),
    )
)
_PRODUCTS = ("Conv", "ConvTranspose", "Linear", "MatMul")
# For each result, the input whose type it has, where that is not the first which is held alike.
_TYPED_LIKE: dict[str, tuple[int | None, ...]] = {
    "BatchNormalization": (0, 3, 4, 3, 4),
    "LayerNormalization": (0, None, None),
    "MelWeightMatrix": (None,),
    "OneHot": (2,),
    "RMSNormalization": (1,),
}


def held(array: Array) -> Array:
    name = narrow_name(array.dtype)
    if name is None:
        return array
    return texts.encode(array) if name == STRING else array.astype(NARROW[name].held)


def released(array: Array, dtype: DType) -> Array:
    """Undoes `held`."""
    if dtype.kind == "O":
        return texts.decode(array)
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def constant(array: Array, name: str = "") -> Value:
    """Of any type."""
    value = Value.of(held(array), name)
    value.narrow = narrow_name(array.dtype)
    return value


def true_dtype(value: Value) -> DType:
    return narrow_dtype(value.narrow) if value.narrow in NARROW else value.dtype


def widened(attributes: Mapping[str, Any]) -> tuple[Mapping[str, Any], DType | None]:
    """The attributes in wide types; and the type that one of them names or has, which is the result's."""
    for name in ("dtype", "output_dtype", "output_datatype", "value"):
        given = attributes.get(name)
        if isinstance(given, np.ndarray):
            return {**attributes, name: held(given)}, given.dtype
        if isinstance(given, np.dtype):
            narrow = narrow_name(given)
            return {**attributes, name: NARROW[narrow].held if narrow else given}, given
    return attributes, None


def computes_on_strings(op: str, attributes: Mapping[str, Any]) -> bool:
    """Whether it would, if it were given any."""
    interpolates = op in ("Resize", "Upsample") and attributes.get("mode", "nearest") != "nearest"
    return op not in _ON_STRINGS or interpolates or attributes.get("reduction", "none") != "none"


def inherit(op: str, results: Sequence[Value], inputs: Sequence[Value | None], named: DType | None) -> None:
    """A result stands for the type that was named, or for that of the first input which is held alike."""
    for place, result in enumerate(results):
        if named is not None:
            narrow = narrow_name(named)
            result.narrow = narrow if narrow and NARROW[narrow].held == result.dtype else None
        elif result not in inputs:
            sources = inputs
            if op in _TYPED_LIKE:
                sources = [] if (source := _TYPED_LIKE[op][place]) is None else [inputs[source]]
            result.narrow = next((x.narrow for x in sources if x and x.dtype == result.dtype), None)


def multiplies_halves(graph: Graph) -> bool:
    """Whether it has products, and all of them stand for float16. Simplifying forgets that."""
    products = [(*node.inputs, *node.outputs) for node in graph.nodes if node.op in _PRODUCTS]
    return bool(products) and all(any(x and x.narrow == "float16" for x in values) for values in products)
