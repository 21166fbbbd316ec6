"""Writes Resize. ONNX has many ways to place a new pixel, so the places choose among TFLite's three."""

from __future__ import annotations

import numpy as np

from ...._graph.builder import Builder
from ...._graph.graph import Graph, Node, Value
from ...._spec.types import FLOAT32, Array
from .draft import Held, channels_last
from .spelling import Unwritable, fixed
from .table import Writing, writer

_WAYS = [{}, {"half_pixel_centers": True}, {"align_corners": True}]


def _places(node: Node, sizes: list[int]) -> list[Array]:
    """Where each new row and each new column is taken from: what the node makes of coordinates."""
    coordinates, add = np.indices(sizes, FLOAT32), Builder(Graph([]))
    rows, columns = (
        add("Resize", x[None, None], *node.inputs[1:], **node.attributes).constant for x in coordinates
    )
    if rows is None or columns is None:
        raise Unwritable("with scales or sizes that are computed")
    return [rows[0, 0, :, 0], columns[0, 0, 0]]


def places_in_tflite(
    old: int, new: int, is_nearest: bool, half_pixel_centers: bool = False, align_corners: bool = False
) -> Array:
    """Where each new cell of an axis is taken from."""
    scale = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
    half = np.float32(0.5 * half_pixel_centers)
    theirs = (np.arange(new, dtype=FLOAT32) + half) * scale
    theirs = np.floor(theirs + np.float32(0.5 * align_corners)) if is_nearest else theirs - half
    return np.asarray(np.clip(theirs, 0, old - 1))


def _is_placed(places: Array, old: int, is_nearest: bool, **way: bool) -> bool:
    theirs = places_in_tflite(old, len(places), is_nearest, **way)
    return bool(np.allclose(places, theirs, rtol=1e-6, atol=1e-4))


@writer("Resize")
def resize(draft: Writing, node: Node) -> Held:
    x, result, order, mode = node.operand(0), node.outputs[0], channels_last(4), node.parameters["mode"]
    old, new = fixed(x.sizes[2:]), fixed(result.sizes[2:])
    if x.rank != 4 or not old or not new or x.sizes[:2] != result.sizes[:2]:
        raise Unwritable("of other axes than an image's height and width")
    is_filtered = node.parameters["antialias"] and any(a > b for a, b in zip(old, new, strict=True))
    if mode == "cubic" or is_filtered or node.parameters["coordinates"] == "tf_crop_and_resize":
        raise Unwritable("that is cubic, antialiased or cropped")
    is_nearest, places = mode == "nearest", _places(node, old)
    for way in _WAYS:
        if all(_is_placed(cells, size, is_nearest, **way) for cells, size in zip(places, old, strict=True)):
            if is_nearest:
                options = "ResizeNearestNeighborOptions", way
                return draft.moved(
                    "RESIZE_NEAREST_NEIGHBOR", node, order, draft.integers(new), options=options
                )
            levels = draft.target(node, [x]) and draft.held[x].levels
            inputs = [draft.operand(x, order, levels), draft.integers(new)]
            return draft.write(
                "RESIZE_BILINEAR", inputs, result, order, levels, ("ResizeBilinearOptions", way)
            )
    if not is_nearest:
        raise Unwritable("that places its pixels as none of TFLite's does")
    held, taller = draft.ordered(x, order), Value(x.dtype, (*result.sizes[:3], old[1]))
    for axis, value, cells in zip((1, 2), (taller, result), places, strict=True):
        inputs = [held.tensor, draft.integers(cells)]
        held = draft.write("GATHER", inputs, value, order, held.levels, ("GatherOptions", {"axis": axis}))
    return held
