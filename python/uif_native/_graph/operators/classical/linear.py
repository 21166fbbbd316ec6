"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder import Builder
from ...graph import Value
from ...registry import expansion
from .scores import (
    TRANSFORMED,
    as_matrix,
    as_rows,
    as_vector,
    best_label,
    binary_label,
    both_classes,
    class_labels,
    transformed,
)


def linear_scores(
    add: Builder, x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Value:
    product = add("MatMul", as_rows(add, x), as_matrix("coefficients", coefficients, count).T)
    return add("Add", product, as_vector("intercepts", intercepts, count)) if intercepts else product


@expansion("ai.onnx.ml.LinearRegressor", choices=TRANSFORMED, knows_narrow=True)
def linear_regressor(
    add: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(add, linear_scores(add, x, coefficients, intercepts, targets), post_transform, targets)


@expansion("ai.onnx.ml.LinearClassifier", choices=TRANSFORMED, outputs=2, knows_narrow=True)
def linear_classifier(
    add: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,  # It only says how the model was trained.
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    count = len(intercepts) or len(labels)
    scores = linear_scores(add, x, coefficients, intercepts, count)
    if count == 1 and len(labels) == 2:
        return [binary_label(add, labels, scores), both_classes(add, scores, post_transform, 1)]
    if count != len(labels) or count == 1:
        raise ValueError(f"it has {count} intercepts for {len(labels)} classes")
    return [best_label(add, labels, scores), transformed(add, scores, post_transform, count)]
