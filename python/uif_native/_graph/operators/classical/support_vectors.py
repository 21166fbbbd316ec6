"""Support vector machines, laid out as in LIBSVM."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._spec.types import FLOAT32, FLOAT64, INT32, Array
from ...builder import Builder
from ...graph import Value, Work
from ...registry import expansion
from ..arithmetic import as_type, number_like
from ..shapes import integers
from .linear import linear_scores
from .scores import (
    TRANSFORMED,
    as_matrix,
    as_rows,
    as_vector,
    best_label,
    both_classes,
    class_labels,
    transformed,
)

_CHOICES = {**TRANSFORMED, "kernel_type": ("LINEAR", "POLY", "RBF", "SIGMOID")}


def _similarities(add: Builder, x: Value, vectors: Array, kernel: str, parameters: Sequence[float]) -> Value:
    """Of each row to each support vector."""
    gamma, offset, degree = as_vector("kernel_params", parameters or [0] * 3, 3)
    if kernel == "RBF":
        # Squared distances are small differences of large products, which float32 would not hold.
        centre = vectors.mean(0, FLOAT64)
        rows, centred = add("Sub", as_rows(add, x, FLOAT64), centre), vectors - centre
        cross = add("Add", add("MatMul", rows, -2 * centred.T), np.square(centred).sum(1))
        distances = add("Add", cross, add("ReduceSumSquare", rows, integers(1)))
        return add("Exp", add("Mul", as_type(add, distances, FLOAT32), -gamma))
    products = add("MatMul", as_rows(add, x), vectors.T)
    if kernel == "LINEAR":
        return products
    inner = add("Add", add("Mul", products, gamma), offset)
    return add("Pow", inner, degree) if kernel == "POLY" else add("Tanh", inner)


@expansion("ai.onnx.ml.SVMRegressor", choices=_CHOICES, knows_narrow=True)
def svm_regressor(
    add: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    if n_supports:
        x = _similarities(
            add, x, as_matrix("support_vectors", support_vectors, n_supports), kernel_type, kernel_params
        )
    score = linear_scores(add, x, coefficients, rho[:1], 1)
    if one_class:
        return add(
            "Where",
            add("Greater", score, number_like(score, 0)),
            number_like(score, 1),
            number_like(score, -1),
        )
    return transformed(add, score, post_transform, 1)


@expansion("ai.onnx.ml.SVMClassifier", choices=_CHOICES, outputs=2, knows_narrow=True)
def svm_classifier(
    add: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not any(vectors_per_class):
        scores = linear_scores(add, x, coefficients, [*rho[:1]] * classes, classes)
        return [best_label(add, labels, scores), transformed(add, scores, post_transform, classes)]
    if classes < 2 or len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ValueError(f"vectors_per_class={list(vectors_per_class)} does not suit {classes} classes")
    pairs, count = classes * (classes - 1) // 2, sum(vectors_per_class)
    offsets = as_vector("values of rho", rho, pairs)
    similarities = _similarities(
        add, x, as_matrix("support_vectors", support_vectors, count), kernel_type, kernel_params
    )
    weights = as_vector("coefficients", coefficients, (classes - 1) * count).reshape(-1, count)
    margins = add("Add", _margins(add, similarities, weights, vectors_per_class), offsets)
    label = best_label(add, labels, _votes(add, margins, classes))
    if prob_a or prob_b:
        slope, shift = (
            as_vector("values of prob_a", prob_a, pairs),
            as_vector("values of prob_b", prob_b, pairs),
        )
        wins = add("Sigmoid", add("Sub", add("Mul", margins, -slope), shift))
        work = Work("couple", FLOAT32, lambda: (wins.sizes[0], classes), {"classes": classes})
        return [label, transformed(add, add.step("SVMClassifier", [wins], work), post_transform, classes)]
    if classes > 2:
        return [label, transformed(add, margins, post_transform, pairs)]
    return [label, both_classes(add, margins, post_transform, 0 if post_transform == "NONE" else 1)]


def _margins(add: Builder, similarities: Value, weights: Array, counts: Sequence[int]) -> Value:
    """For each pair of classes, from the vectors of both. A vector has a weight for each other class."""
    parts, ends = [], np.cumsum(counts).tolist()
    for start, end in zip([0, *ends], ends, strict=False):
        own = add("Slice", similarities, integers(start), integers(end), integers(1))
        parts.append(add("MatMul", own, weights[:, start:end].T))
    first, second = np.triu_indices(len(counts), 1)
    places = first * len(weights) + second - 1, second * len(weights) + first
    joined = add("Concat", *parts, axis=1)
    return add("Add", *(add("Gather", joined, each, axis=1) for each in places))


def _votes(add: Builder, margins: Value, classes: int) -> Value:
    """A positive margin is a vote for the first class of its pair, and any other for the second."""
    is_first = add("Greater", margins, number_like(margins, 0))
    ballots = add("Cast", add("Concat", is_first, add("Not", is_first), axis=1), to=INT32)
    places = np.concatenate(np.triu_indices(classes, 1)).argsort().reshape(classes, -1)
    return add("ReduceSum", add("Gather", ballots, places, axis=1), integers(2), keepdims=0)
