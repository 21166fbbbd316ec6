"""Operators that prepare numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...._spec.types import FLOAT32, FLOAT64, INT64, Array, DType
from ...builder import Builder
from ...graph import Value
from ...registry import expansion
from ..arithmetic import as_type, number_like
from ..shapes import integers
from .scores import at_least_2d


def _by_feature(name: str, values: Sequence[float], x: Value, dtype: DType) -> Array:
    features = x.shape[-1] if x.shape else None
    if not values or (isinstance(features, int) and len(values) not in (1, features)):
        raise ValueError(f"{name} has {len(values)} values, but needs one, or one for each feature")
    return np.array(values[0] if len(values) == 1 else values).astype(dtype)


def _as_real(add: Builder, x: Value) -> Value:
    return x if x.dtype.kind == "f" else add("Cast", x, to=FLOAT32)


@expansion("ai.onnx.ml.Scaler")
def scaler(add: Builder, x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    real = _as_real(add, x)
    centred = add("Sub", real, _by_feature("offset", offset, x, real.dtype))
    return as_type(add, add("Mul", centred, _by_feature("scale", scale, x, real.dtype)), FLOAT32)


@expansion("ai.onnx.ml.Normalizer", choices={"norm": ("MAX", "L1", "L2")})
def normalizer(add: Builder, x: Value, *, norm: str = "MAX") -> Value:
    """A row whose norm is zero stays as it is. MAX is the largest value, not the largest magnitude."""
    real = _as_real(add, x)
    size = add(f"Reduce{norm.title()}", real, integers(-1))
    divisor = add("Where", add("Equal", size, number_like(real, 0)), number_like(real, 1), size)
    return as_type(add, add("Div", real, divisor), FLOAT32)


@expansion("ai.onnx.ml.Binarizer")
def binarizer(add: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    real = x if x.dtype.kind == "f" else add("Cast", x, to=FLOAT64)
    return add("Cast", add("Greater", real, number_like(real, threshold)), to=x.dtype)


@expansion("ai.onnx.ml.Imputer")
def imputer(
    add: Builder,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    if x.dtype.kind != "f":
        is_missing = add("Equal", as_type(add, x, INT64), np.array(replaced_value_int64, INT64))
        return add(
            "Where", is_missing, _by_feature("imputed_value_int64s", imputed_value_int64s, x, x.dtype), x
        )
    missing = number_like(x, replaced_value_float)
    is_missing = add("IsNaN", x) if math.isnan(missing) else add("Equal", x, missing)
    return add("Where", is_missing, _by_feature("imputed_value_floats", imputed_value_floats, x, x.dtype), x)


@expansion("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(add: Builder, x: Value, indices: Value) -> Value:
    return at_least_2d(add, add("Gather", x, add("Reshape", indices, integers(-1)), axis=-1))


@expansion("ai.onnx.ml.FeatureVectorizer")
def join_features(add: Builder, *inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut to its width, or filled up with zeros."""
    if len(inputdimensions) != len(inputs) or min(inputdimensions) < 0:
        raise ValueError(
            f"inputdimensions={list(inputdimensions)} must give the widths of {len(inputs)} inputs"
        )

    def fitted(x: Value, width: int) -> Value:
        rows = add("Flatten", at_least_2d(add, as_type(add, _as_real(add, x), FLOAT32)))
        if rows.shape and rows.shape[1] == width:
            return rows
        return add(
            "Slice", add("Pad", rows, integers(0, 0, 0, width)), integers(0), integers(width), integers(1)
        )

    return add("Concat", *map(fitted, inputs, inputdimensions), axis=1)
