"""Operators that move data without computing on it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..builder import Builder
from ..ir import Array
from ..registry import operator
from ..tensor import Shape, Tensor, channels_last_order, check_size, normalize_axis
from .resize import resample


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@operator("Concat")
def concat(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    if any(
        part.rank != first.rank or part.shape != _resized(first.shape, axis, part.shape[axis])
        for part in parts
    ):
        raise ValueError(f"the inputs may differ only along axis {axis}")
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    spans = list(itertools.pairwise(edges))
    shape = _resized(first.shape, axis, edges[-1])
    joined = replace(first, shape=shape)
    if all(joined.sliced(axis, *span) == part for span, part in zip(spans, parts, strict=True)):
        return joined  # The parts lie side by side already.
    orders = [part.order for part in parts if not part.is_constant] or [tuple(range(first.rank))]
    out = b.output(shape, first.dtype, None if channels_last_order(first.rank) in orders else orders[0])
    for span, part in zip(spans, parts, strict=True):
        place = out.sliced(axis, *span)
        if place != part:
            b.copy(part, place)
        if axis == 1:
            b.want_inside(part, out, span[0])
    return out


def pad_widths(rank: int, pads: Sequence[int], axes: Sequence[int] | None) -> list[tuple[int, int]]:
    """ONNX's list of all the beginnings and then all the ends, as one pair an axis."""
    chosen = range(rank) if axes is None else [normalize_axis(axis, rank) for axis in axes]
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"pads={list(pads)} must have two entries for each of {len(chosen)} axes")
    given = {axis: (pads[index], pads[index + len(chosen)]) for index, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


@operator("Pad", static=["pads", "axes"], choices={"mode": ("constant", "reflect", "edge", "wrap")})
def pad(
    b: Builder,
    x: Tensor,
    pads: Sequence[int],
    value: Tensor | float | None = None,
    axes: Sequence[int] | None = None,
    *,
    mode: Any = "constant",
) -> Tensor:
    widths = pad_widths(x.rank, pads, axes)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    check_size(shape, x.dtype)
    for axis, (before, after) in enumerate(widths):  # A negative pad crops.
        x = x.sliced(axis, max(-before, 0), min(after, 0) or None)
        widths[axis] = (max(before, 0), max(after, 0))
    padded = [axis for axis, pair in enumerate(widths) if any(pair)]
    if not padded:
        return x
    if mode != "constant":
        sources = {axis: np.pad(np.arange(x.shape[axis]), widths[axis], mode) for axis in padded}
        return resample(b, x, {axis: (source[:, None], None) for axis, source in sources.items()})
    fill = b.reshape(value, ()) if isinstance(value, Tensor) else Tensor.of(np.array(value or 0, x.dtype))
    inside = out = b.output(shape, x.dtype, x.order)
    for axis in padded:
        start, stop = widths[axis][0], widths[axis][0] + x.shape[axis]
        b.copy(fill, inside.sliced(axis, 0, start))
        b.copy(fill, inside.sliced(axis, stop, None))
        inside = inside.sliced(axis, start, stop)
    b.copy(x, inside)
    return out


@operator("Gather")
def gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.is_constant and indices.size == 1:
        index, size = indices.value.item(), x.shape[axis]
        if not -size <= index < size:
            raise ValueError(f"index {index} is out of range for axis {axis}, of size {size}")
        index %= size
        return b.reshape(x.sliced(axis, index, index + 1), shape)
    return b.glue(lambda values, at: np.take(values, at, axis), [x, indices], b.empty(shape, x.dtype))


def _addressed(x: Tensor, indices: Tensor) -> Shape:
    """The shape of the part of `x` that `indices`, whose last axis holds coordinates, pick."""
    if not indices.rank or not 1 <= indices.shape[-1] <= x.rank:
        raise ValueError(f"indices of shape {indices.shape} must end in 1 to {x.rank} coordinates")
    return (*indices.shape[:-1], *x.shape[indices.shape[-1] :])


@operator("GatherND", choices={"batch_dims": (0,)})
def gather_at(b: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """As PyTorch exports adaptive pooling to a size that does not divide the image's."""
    out = b.empty(_addressed(x, indices), x.dtype)
    return b.glue(lambda values, at: values[tuple(np.moveaxis(at, -1, 0))], [x, indices], out)


@operator("ScatterND", choices={"reduction": ("none",)})
def scatter_at(b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """As PyTorch exports an assignment to a slice."""
    if updates.shape != _addressed(x, indices):
        raise ValueError(f"the updates must have the shape {_addressed(x, indices)}, not {updates.shape}")

    def assign(values: Array, at: Array, new: Array) -> Array:
        result = values.copy("K")
        result[tuple(np.moveaxis(at, -1, 0))] = new
        return result

    return b.glue(assign, [x, indices, updates], b.empty(x.shape, x.dtype, x.order))


@operator("Tile", static=["repeats"])
def tile(b: Builder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    if len(repeats) != x.rank:
        raise ValueError(f"repeats={list(repeats)} must have {x.rank} entries")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = b.reshape(x, [length for size in x.shape for length in (1, size)])
    repeated = spaced.broadcast(tuple(itertools.chain.from_iterable(pairs)))
    return b.reshape(repeated, [count * size for count, size in pairs])


@operator("DepthToSpace", choices={"mode": ("DCR", "CRD")})
def depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = b.reshape(x, (n, blocksize, blocksize, depth, height, width)).transposed((0, 3, 4, 1, 5, 2))
    else:
        blocks = b.reshape(x, (n, depth, blocksize, blocksize, height, width)).transposed((0, 1, 4, 2, 5, 3))
    return b.reshape(blocks, (n, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth", choices={"mode": ("DCR", "CRD")})
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = b.reshape(x, (n, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.reshape(blocks.transposed(order), (n, channels * blocksize**2, rows, columns))
