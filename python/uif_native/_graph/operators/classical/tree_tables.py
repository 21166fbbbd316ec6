"""Turns ONNX's two ways of listing trees into the tables of the `forest` step, which checks them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...._spec.types import FLOAT64, INT64, Array, DType

_TESTS = {
    f"BRANCH_{name}": code for code, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
}
_LEAF = -1


def column(attributes: Mapping[str, Any], name: str, dtype: DType = INT64, count: int | None = None) -> Array:
    """An attribute, which may be given as a list or as a tensor."""
    values = np.array(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), dtype).ravel()
    if count not in (None, len(values)):
        raise ValueError(f"{name} must have {count} entries, not {len(values)}")
    return values


def _nan_passes(attributes: Mapping[str, Any], count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return column(attributes, name, count=count) if attributes.get(name) else np.zeros(count, INT64)


def tables_by_place(attributes: Mapping[str, Any]) -> dict[str, Array]:
    """TreeEnsemble lists branches and leaves apart, and refers to them by their places."""
    splits, weights = column(attributes, "nodes_splits", FLOAT64), column(attributes, "leaf_weights", FLOAT64)

    def children(side: str) -> Array:
        places, are_leaves = (
            column(attributes, f"nodes_{side}{x}", count=len(splits)) for x in ("nodeids", "leafs")
        )
        if places.min(initial=0) < 0:
            raise ValueError(f"nodes_{side}nodeids holds {places.min()}, which is negative")
        return np.where(are_leaves, ~places, places)

    return {
        "features": column(attributes, "nodes_featureids"),
        "tests": column(attributes, "nodes_modes"),
        "nan_passes": _nan_passes(attributes, len(splits)),
        "when_true": children("true"),
        "when_false": children("false"),
        "splits": splits,
        "members": column(attributes, "membership_values", FLOAT64),
        "roots": column(attributes, "tree_roots"),
        "leaf_ends": np.arange(1, len(weights) + 1, dtype=INT64),
        "targets": column(attributes, "leaf_targetids"),
        "weights": weights,
    }


class _Places:
    """Finds nodes by the numbers of their tree and of themselves."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        keys = self._keys(trees, nodes)
        self._order = keys.argsort()
        self._sorted = keys[self._order]
        if not len(keys) or (self._sorted[1:] == self._sorted[:-1]).any():
            raise ValueError("it needs nodes, and those of one tree must have different numbers")

    @staticmethod
    def _keys(trees: Array, nodes: Array) -> Array:
        if ((trees | nodes) >> 31).any():
            raise ValueError("the numbers of trees and nodes must be from 0 to 2**31 - 1")
        return np.asarray(trees << 31 | nodes)

    def __call__(self, trees: Array, nodes: Array) -> Array:
        keys = self._keys(trees, nodes)
        found = self._sorted.searchsorted(keys).clip(0, len(self._sorted) - 1)
        for lost in np.flatnonzero(self._sorted[found] != keys)[:1]:
            raise ValueError(f"tree {trees[lost]} has no node {nodes[lost]}")
        return np.asarray(self._order[found])


def tables_by_number(attributes: Mapping[str, Any]) -> dict[str, Array]:
    """TreeEnsembleRegressor has one list of nodes, which it numbers within each tree. A root comes first."""
    codes = {**_TESTS, "LEAF": _LEAF}
    try:
        tests = np.array([codes[mode] for mode in attributes.get("nodes_modes", ())], INT64)
    except KeyError as error:
        raise ValueError(f"nodes_modes holds {error}, which is none of {list(codes)}") from None
    trees, nodes, features, when_true, when_false = (
        column(attributes, f"nodes_{name}ids", count=len(tests))
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    place_of, branches = _Places(trees, nodes), tests != _LEAF
    renumbered = np.where(branches, branches.cumsum(dtype=INT64) - 1, -(~branches).cumsum(dtype=INT64))

    weights = column(attributes, "target_weights", FLOAT64)
    *owners, targets = (
        column(attributes, f"target_{x}ids", count=len(weights)) for x in ("tree", "node", "")
    )
    leaves = ~renumbered[place_of(*owners)]
    order = leaves.argsort(kind="stable")[np.count_nonzero(leaves < 0) :]  # Old exporters weigh branches too.
    return {
        "features": features[branches],
        "tests": tests[branches],
        "nan_passes": _nan_passes(attributes, len(tests))[branches],
        "when_true": renumbered[place_of(trees[branches], when_true[branches])],
        "when_false": renumbered[place_of(trees[branches], when_false[branches])],
        "splits": column(attributes, "nodes_values", FLOAT64, len(tests))[branches],
        "members": np.zeros(0),
        "roots": renumbered[np.unique(trees, return_index=True)[1]],
        "leaf_ends": np.bincount(leaves[order], minlength=np.count_nonzero(~branches)).cumsum(dtype=INT64),
        "targets": targets[order],
        "weights": weights[order],
    }
