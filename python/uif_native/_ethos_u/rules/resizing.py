"""Rules for resizing by the factors that the NPU lacks. Each axis is done by itself."""

from __future__ import annotations

import numpy as np

from ..._formats.tflite.export.resizing import places_in_tflite
from ..._formats.tflite.schema import Operation
from ..._spec.types import Array
from ..editing import Editor
from .axes import mixed
from .movement import picked_by_axis
from .table import rule


def _places(editor: Editor, operation: Operation, is_nearest: bool) -> list[tuple[int, Array]]:
    old, new = editor.shape(operation.inputs[0]), editor.shape(operation.outputs[0])
    way = {name: operation.options.get(name, False) for name in ("half_pixel_centers", "align_corners")}
    return [(axis, places_in_tflite(old[axis], new[axis], is_nearest, **way)) for axis in (2, 1)]


@rule("RESIZE_NEAREST_NEIGHBOR")
def nearest(editor: Editor, operation: Operation) -> int | None:
    if editor.stored(operation.inputs[1]) is None:
        return None
    cells = [(axis, places.astype(int)) for axis, places in _places(editor, operation, True)]
    return picked_by_axis(editor, operation.inputs[0], cells)


@rule("RESIZE_BILINEAR")
def bilinear(editor: Editor, operation: Operation) -> int | None:
    x: int | None = operation.inputs[0]
    if editor.stored(operation.inputs[1]) is None:
        return None
    for axis, places in _places(editor, operation, False):
        cells = np.arange(editor.shape(operation.inputs[0])[axis])
        if x is not None and not np.array_equal(places, cells):
            x = mixed(editor, x, axis, np.maximum(1 - np.abs(places[:, None] - cells), 0))
    return x
