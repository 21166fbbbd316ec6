"""Writes the operators that move data. Each works in whatever order and on whatever levels it finds."""

from __future__ import annotations

import numpy as np

from ...._graph.folding import is_stored, stored
from ...._graph.graph import Node
from ...._graph.operators.movement import pad_fill, pad_widths
from ...._spec.types import FLOAT32, INT32
from .draft import INT8, Held, Levels, channels_last, lies_alike, plain
from .spelling import Unwritable, fixed
from .table import Writing, writer


@writer("Transpose")
def transpose(draft: Writing, node: Node) -> Held:
    held = draft.held[node.operand(0)]
    order = list(node.attributes.get("perm") or reversed(range(len(held.order))))
    return held._replace(order=tuple(map(order.index, held.order)))


@writer("Reshape")
def reshape(draft: Writing, node: Node) -> Held:
    x, result = node.operand(0), node.outputs[0]
    held, order = draft.held[x], channels_last(result.rank)
    if x.sizes == result.sizes:
        return held
    if not lies_alike(x.sizes, held.order, plain(x.rank)):
        # If only axes of size one come or go, the channels can stay last.
        old, new = ([axis for axis, size in enumerate(each.sizes) if size != 1] for each in (x, result))
        if [x.sizes[axis] for axis in old] == [result.sizes[axis] for axis in new]:
            kept = tuple(new[old.index(axis)] for axis in held.order if axis in old)
            if lies_alike(result.sizes, kept, order):
                return draft.reshape(held, result, order)
        held = draft.ordered(x, plain(x.rank))
    is_image = result in draft.ahead.images and lies_alike(result.sizes, order, plain(result.rank))
    return draft.reshape(held, result, order if is_image else plain(result.rank))


@writer("Concat")
def concatenate(draft: Writing, node: Node) -> Held:
    parts, result = list(filter(None, node.inputs)), node.outputs[0]
    order, own = draft.order_of(parts), {draft.held[x].levels for x in parts if not is_stored(x)}
    is_alike = len(own) == 1 and not any(map(is_stored, parts))
    if result.dtype.kind != "f" and len(own) > 1:
        raise Unwritable("on the bare integers of tensors with different scales")
    levels = draft.target(node, parts) or (own.pop() if is_alike or result.dtype.kind != "f" else None)
    options = "ConcatenationOptions", {"axis": order.index(node.parameters["axis"] % result.rank)}
    return draft.write(
        "CONCATENATION", [draft.operand(x, order, levels) for x in parts], result, order, levels, options
    )


@writer("Slice")
def take_slice(draft: Writing, node: Node) -> Held:
    x, given, strides = node.operand(0), node.input(3), node.input(4)
    starts, order = node.operand(1).integers, draft.held[x].order
    axes, steps = (
        given.integers if given else range(len(starts)),
        strides.integers if strides else [1] * len(starts),
    )
    bounds = [(0, 0, 1)] * x.rank
    open_starts = open_ends = (1 << x.rank) - 1
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size, count, place = x.sizes[axis], node.outputs[0].sizes[axis], order.index(axis % x.rank)
        if size == count and step == 1:
            continue
        if not isinstance(size, int) or not isinstance(count, int) or not count:
            raise Unwritable("that is empty, or of an axis whose size varies")
        first, step = min(max(start + size * (start < 0), 0), size - 1), step if count > 1 else 1
        end = first + (count - 1) * step + (1 if step > 0 else -1)
        bounds[place] = first, end, step
        open_starts &= ~(1 << place)
        open_ends &= ~((end >= 0) << place)
    options = "StridedSliceOptions", {"begin_mask": open_starts, "end_mask": open_ends}
    return draft.moved(
        "STRIDED_SLICE", node, order, *map(draft.integers, zip(*bounds, strict=True)), options=options
    )


def _holds(levels: Levels, fill: float) -> bool:
    return -128 <= round(fill / levels.scale) + levels.zero_point <= 127


@writer("Pad")
def pad(draft: Writing, node: Node) -> Held:
    x, result, mode, fill = node.operand(0), node.outputs[0], node.parameters["mode"], pad_fill(node)
    order = channels_last(x.rank) if result in draft.ahead.images and x.rank > 3 else draft.held[x].order
    widths = np.array(pad_widths(x.rank, node.operand(1), node.input(3)))[list(order)]
    if widths.min(initial=0) < 0 or fill is None or mode == "wrap" or (mode == "edge" and widths.max() > 1):
        raise Unwritable("that crops, wraps, repeats an edge more than once, or has a computed fill")
    if mode != "constant":
        options = "MirrorPadOptions", {"mode": int(mode == "edge")}
        return draft.moved("MIRROR_PAD", node, order, draft.integers(widths), options=options)
    levels, value = draft.held[x].levels, np.array(fill, x.dtype)
    if levels and x.dtype == FLOAT32 and np.isfinite(fill) and not _holds(levels, fill):
        levels = draft.target(node, [x])
        stated = draft.constant(levels.of(value) if levels else value, levels)
        inputs = [draft.operand(x, order, levels), draft.integers(widths), stated]
        return draft.write("PADV2", inputs, result, order, levels)
    if levels:
        value = levels.of(value) if x.dtype == FLOAT32 else np.array(fill - 128 * (x.dtype == np.uint8), INT8)
    if value == (levels.zero_point if levels else 0):
        return draft.moved("PAD", node, order, draft.integers(widths))
    return draft.moved("PADV2", node, order, draft.integers(widths), draft.constant(value, levels))


@writer("Gather")
def gather(draft: Writing, node: Node) -> Held:
    x, indices, result = node.operand(0), node.operand(1), node.outputs[0]
    axis, size = node.parameters["axis"] % x.rank, x.sizes[node.parameters["axis"]]
    if not is_stored(indices):
        places = draft.operand(indices, plain(indices.rank), None)
    elif isinstance(size, int):
        places = draft.constant((stored(indices) % size).astype(INT32))
    else:
        raise Unwritable("along an axis whose size varies")
    if is_stored(x):
        inputs = [draft.operand(x, plain(x.rank), None), places]
        return draft.write(
            "GATHER", inputs, result, plain(result.rank), None, ("GatherOptions", {"axis": axis})
        )
    order = draft.held[x].order if indices.rank == 1 else plain(x.rank)
    options = "GatherOptions", {"axis": order.index(axis)}
    return draft.moved(
        "GATHER", node, order, places, options=options, to=order if indices.rank == 1 else plain(result.rank)
    )


@writer("Tile")
def tile(draft: Writing, node: Node) -> Held:
    order, repeats = draft.held[node.operand(0)].order, node.operand(1).integers
    return draft.moved("TILE", node, order, draft.integers([repeats[axis] for axis in order]))


@writer("Expand")
def expand(draft: Writing, node: Node) -> Held:
    x, sizes = node.operand(0), fixed(node.outputs[0].sizes)
    if sizes is None:
        raise Unwritable("to a size that varies")
    order, to = (draft.held[x].order,) * 2 if x.rank == len(sizes) else (plain(x.rank), plain(len(sizes)))
    return draft.moved("BROADCAST_TO", node, order, draft.integers([sizes[axis] for axis in to]), to=to)


@writer("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(draft: Writing, node: Node) -> Held:
    if node.parameters["depth_first"]:
        raise Unwritable("in the order CRD")
    name = "DEPTH_TO_SPACE" if node.parameters["to_space"] else "SPACE_TO_DEPTH"
    return draft.moved(
        name, node, channels_last(4), options=(f"{node.op}Options", {"block_size": node.parameters["block"]})
    )
