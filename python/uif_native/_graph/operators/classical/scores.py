"""What the models share: rows of features go in, and scores and labels come out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...._spec.types import FLOAT32, INT64, Array, DType
from ...builder import Builder
from ...graph import Value
from ...holding import constant
from ..arithmetic import as_type, number_like
from ..shapes import integers

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of their codes
TRANSFORMED = {"post_transform": TRANSFORMS}


def at_least_2d(add: Builder, x: Value) -> Value:
    return x if x.shape is not None and x.rank > 1 else add("Expand", x, integers(1, 1))


def as_rows(add: Builder, x: Value, dtype: DType = FLOAT32) -> Value:
    """A vector is one row."""
    if x.narrow == "string":
        raise TypeError(f"it takes numbers, but {x.name!r} holds strings")
    rows = at_least_2d(add, as_type(add, x, dtype))
    if rows.shape is not None and rows.rank != 2:
        raise ValueError(f"it takes rows of features, not the shape {rows.shape}")
    return rows if rows.shape else add("Transpose", rows, perm=[0, 1])  # That checks its rank in each run.


def as_matrix(name: str, values: Sequence[float], rows: int) -> Array:
    if rows < 1 or not len(values) or len(values) % rows:
        raise ValueError(f"its {len(values)} {name} do not make {rows} rows")
    return np.array(values, FLOAT32).reshape(rows, -1)


def as_vector(name: str, values: Sequence[float] | Array, count: int) -> Array:
    if len(values) != count:
        raise ValueError(f"it needs {count} {name}, not {len(values)}")
    return np.array(values, FLOAT32)


def class_labels(numbers: Sequence[int], texts: Sequence[str]) -> Array:
    if bool(numbers) == bool(texts):
        raise ValueError("it needs class labels, either integers or strings")
    return np.array(texts, object) if texts else np.array(numbers, INT64)


def label_at(add: Builder, labels: Array, places: Value) -> Value:
    table = constant(labels)
    result = add("Gather", table, places)
    result.narrow = table.narrow
    return result


def best_label(add: Builder, labels: Array, scores: Value) -> Value:
    return label_at(add, labels, add("ArgMax", scores, axis=1, keepdims=0))


def binary_label(add: Builder, labels: Array, score: Value, threshold: float = 0) -> Value:
    """The second label where a column of scores is above the threshold."""
    is_second = add("Greater", add("Squeeze", score, integers(1)), number_like(score, threshold))
    return label_at(add, labels, add("Cast", is_second, to=INT64))


def both_classes(add: Builder, score: Value, transform: str, total: float) -> Value:
    """Two columns from that of the second class. Unless it is a logit, they add up to `total`."""
    if transform == "PROBIT":
        raise ValueError("post_transform='PROBIT' needs a score for each of the two classes")
    is_logit = transform == "LOGISTIC"
    pair = add("Concat", add("Sub", number_like(score, 0 if is_logit else total), score), score, axis=1)
    return add("Sigmoid", pair) if is_logit else pair


def transformed(add: Builder, scores: Value, transform: str, columns: int) -> Value:
    """Only PROBIT applies to a single column."""
    if transform == "PROBIT":
        return _probit(add, scores)
    if transform == "NONE" or columns == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        is_zero = add("LessOrEqual", add("Abs", scores), number_like(scores, 1e-7))
        scores = add("Where", is_zero, number_like(scores, -math.inf), scores)
    return add("Sigmoid" if transform == "LOGISTIC" else "Softmax", scores)


def _probit(add: Builder, p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, as in ONNX's reference: good to 0.2%."""
    a, one = 0.147, number_like(p, 1)
    x = add("Sub", add("Add", p, p), one)
    log = add("Log", add("Mul", add("Sub", one, x), add("Add", one, x)))
    middle = add("Add", add("Mul", log, number_like(p, 0.5)), number_like(p, 2 / (math.pi * a)))
    root = add("Sqrt", add("Sub", add("Mul", middle, middle), add("Div", log, number_like(p, a))))
    gap = add("Sub", root, middle)
    return add("Mul", add("Sign", x), add("Sqrt", add("Add", gap, gap)))
