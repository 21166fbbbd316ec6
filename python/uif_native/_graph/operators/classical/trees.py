"""Ensembles of decision trees. One native step walks them, and other operators finish its sums."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...._spec.types import FLOAT32, FLOAT64, Array
from ...builder import Builder
from ...graph import Value, Work
from ...registry import expansion
from ..arithmetic import as_type
from .scores import (
    TRANSFORMED,
    TRANSFORMS,
    as_rows,
    best_label,
    binary_label,
    both_classes,
    class_labels,
    transformed,
)
from .tree_tables import column, tables_by_number, tables_by_place

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of their codes
_REGRESSOR = "ai.onnx.ml.TreeEnsembleRegressor"


def _annotated(prefix: str, names: str, annotation: str = "Sequence[int]") -> dict[str, str]:
    return {prefix + name: annotation for name in names.split()}


_NODES = _annotated("nodes_", "featureids truenodeids falsenodeids missing_value_tracks_true")
_BY_PLACE = {
    **_NODES,
    **_annotated("", "nodes_trueleafs nodes_falseleafs tree_roots leaf_targetids"),
    **_annotated("", "nodes_splits nodes_modes nodes_hitrates membership_values leaf_weights", "Array"),
}


def _by_number(prefix: str) -> dict[str, str]:
    reals = f"nodes_values nodes_hitrates base_values {prefix}weights"
    return {
        **_NODES,
        **_annotated("nodes_", "treeids nodeids"),
        **_annotated(prefix, "treeids nodeids ids"),
        **_annotated("", reals, "Sequence[float]"),
        **{f"{name}_as_tensor": "Array" for name in reals.split()},
        "nodes_modes": "Sequence[str]",
    }


def _walk(
    add: Builder,
    op: str,
    x: Value,
    attributes: Mapping[str, Any],
    tables: Mapping[str, Array],
    aggregate: str,
) -> Value:
    """The node is `op` with these attributes, which ask for nothing after the walk."""
    rows, count = as_rows(add, x, FLOAT32 if x.dtype == FLOAT32 else FLOAT64), attributes["n_targets"]
    if count < 1:
        raise ValueError(f"n_targets={count} must be positive")
    parameters = {**tables, "target_count": count, "aggregate": aggregate}
    work = Work("forest", rows.dtype, lambda: (rows.sizes[0], count), parameters)
    if op == _REGRESSOR and rows.dtype == FLOAT64:  # ONNX's own gives float32.
        return add.step(op, [rows], work)
    return add.node(op, [rows], attributes, work)[0]


def _sums(add: Builder, x: Value, trees: Mapping[str, Any], count: int, aggregate: str, base: Array) -> Value:
    attributes = {name: value for name, value in trees.items() if not name.startswith("base_values")}
    attributes |= {"n_targets": count, "aggregate_function": aggregate}
    sums = _walk(add, _REGRESSOR, x, attributes, tables_by_number(trees), aggregate)
    if len(base) not in (0, count):
        raise ValueError(f"it has {len(base)} base_values for {count} scores")
    return as_type(add, add("Add", sums, base.astype(sums.dtype)) if base.any() else sums, FLOAT32)


@expansion(
    "ai.onnx.ml.TreeEnsemble",
    choices={"aggregate_function": range(len(_AGGREGATES)), "post_transform": range(len(TRANSFORMS))},
    more_attributes=_BY_PLACE,
)
def tree_ensemble(
    add: Builder,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **trees: Any,
) -> Value:
    attributes = {**trees, "n_targets": n_targets, "aggregate_function": aggregate_function}
    sums = _walk(
        add, "ai.onnx.ml.TreeEnsemble", x, attributes, tables_by_place(trees), _AGGREGATES[aggregate_function]
    )
    return transformed(add, sums, TRANSFORMS[post_transform], n_targets)


@expansion(
    _REGRESSOR,
    choices={**TRANSFORMED, "aggregate_function": _AGGREGATES},
    more_attributes=_by_number("target_"),
    knows_narrow=True,
)
def tree_regressor(
    add: Builder,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **trees: Any,
) -> Value:
    sums = _sums(add, x, trees, n_targets, aggregate_function, column(trees, "base_values", FLOAT64))
    return transformed(add, sums, post_transform, n_targets)


@expansion(
    "ai.onnx.ml.TreeEnsembleClassifier",
    choices=TRANSFORMED,
    more_attributes=_by_number("class_"),
    outputs=2,
    knows_narrow=True,
)
def tree_classifier(
    add: Builder,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Value]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    trees = {name.replace("class_", "target_"): value for name, value in attributes.items()}
    base = column(trees, "base_values", FLOAT64)
    if len(labels) == 2 and len(base) < 2 and not column(trees, "target_ids").any():
        # The trees give one score, the second class's. It is a probability if no weight is negative.
        score = _sums(add, x, trees, 1, "SUM", base)
        total = int(post_transform != "LOGISTIC" and (column(trees, "target_weights", FLOAT64) >= 0).all())
        return [binary_label(add, labels, score, total / 2), both_classes(add, score, post_transform, total)]
    scores = _sums(add, x, trees, len(labels), "SUM", np.pad(base, (0, max(len(labels) - len(base), 0))))
    return [best_label(add, labels, scores), transformed(add, scores, post_transform, len(labels))]
