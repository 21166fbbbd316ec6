"""Embeddings and gathers. An index that is out of range fails the run, and PyTorch then says why."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._spec.types import FLOAT32, INT64
from ..draft import Draft, Value, need
from .table import aten, general


def _not_from_the_end(add: Draft, indices: Value) -> str:
    """ONNX counts a negative index from the end, where these operators refuse it."""
    too_far = np.array(np.iinfo(indices.dtype).min, indices.dtype)
    return add("Where", add("Less", indices, add.cast(0, indices.dtype)), too_far, indices)


@general("embedding")
def embedding(add: Draft, table: Value, indices: Value, *for_gradients: Any, **more: Any) -> str:
    return add("Gather", table, _not_from_the_end(add, indices), axis=0)


@aten("_embedding_bag", "_embedding_bag_forward_only", any_tensor=True)
def embedding_bag(
    add: Draft,
    table: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[str]:
    need(table.dtype == FLOAT32 and indices.rank == 1)
    options = {"mode": ("sum", "mean", "max")[mode], "skipped": padding_idx, "has_end": include_last_offset}
    return [add("EmbeddingBag", table, indices, offsets, per_sample_weights, **options)]


@aten("index_select", any_tensor=True)
def index_select(add: Draft, x: Value, dim: int, indices: Value) -> str:
    need(x.rank and indices.rank == 1)
    return add("Gather", x, _not_from_the_end(add, indices), axis=dim)


@aten("gather", any_tensor=True)
def gather(add: Draft, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> str:
    need(x.rank == indices.rank > 0)
    return add("GatherElements", x, _not_from_the_end(add, indices), axis=dim)


@aten("index.Tensor", any_tensor=True)
def index(add: Draft, x: Value, indices: Sequence[Value | None]) -> str:
    """NumPy's advanced indexing, by integers."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    need(given and all(each.dtype.kind == "i" for each in given.values()))
    first = min(given)
    if len(given) == 1:
        return add("Gather", x, given[first], axis=first)

    def spread(coordinate: Any, other: Value) -> str:
        return add("Expand", coordinate, add("Shape", other))

    wide = [functools.reduce(spread, given.values(), add.cast(each, INT64)) for each in given.values()]
    points = add("Concat", *(add("Unsqueeze", each, axes=[-1]) for each in wide), axis=-1)
    others = [axis for axis in range(x.rank) if axis not in given]
    picked = add("GatherND", add("Transpose", x, perm=[*given, *others]), points)
    if not first or max(given) - first >= len(given):
        return picked
    # Adjacent indices put their axes where the indexed ones were.
    new, axes = add.result.ndim - len(others), list(range(add.result.ndim))
    return add("Transpose", picked, perm=axes[new : new + first] + axes[:new] + axes[new + first :])
