"""Picks and mixes the cells along one axis."""

from __future__ import annotations

import math

import numpy as np

from ..._formats.tflite.schema import Padding, Quantization
from ..._spec.types import FLOAT32, INT32, INT64, Array
from ..editing import Editor

_FEW_SLICES, _MOST_SLICES = 16, 512
_LARGEST_MATRIX = 2**20


def _around(editor: Editor, x: int, axis: int) -> tuple[int, int, int]:
    """How many cells lie before an axis, along it and after it."""
    shape = editor.shape(x)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _resized(editor: Editor, x: int, axis: int, size: int) -> list[int]:
    return [size if place == axis else old for place, old in enumerate(editor.shape(x))]


def mixed(editor: Editor, x: int, axis: int, matrix: Array) -> int | None:
    """Each new cell is a weighted mean of the old, by one row of the matrix: a 1x1 convolution does it."""
    (outer, size, inner), levels, count = _around(editor, x, axis), editor.levels(x), len(matrix)
    if not levels or levels.type != "int8":
        return None
    steps = np.rint(127 * matrix / matrix.max(1, keepdims=True))
    scales, zeros = (1 / steps.sum(1)).astype(FLOAT32), np.zeros(count, INT64)  # So a flat image stays so.
    inputs = [
        editor.transpose(editor.reshape(x, (1, outer, size, inner)), (0, 1, 3, 2)),
        editor.constant(steps.astype(np.int8).reshape(count, 1, 1, size), Quantization(scales, zeros)),
        editor.constant(np.zeros(count, INT32), Quantization(scales * np.float32(levels.scale), zeros)),
    ]
    options = "Conv2DOptions", {"padding": Padding.VALID, "stride_h": 1, "stride_w": 1}
    rows = editor.add("CONV_2D", inputs, (1, outer, inner, count), x, options)
    return editor.reshape(editor.transpose(rows, (0, 1, 3, 2)), _resized(editor, x, axis, count))


def picked(editor: Editor, x: int, axis: int, cells: Array) -> int | None:
    """Exactly those cells, in that order."""
    (outer, size, inner), count = _around(editor, x, axis), len(cells)
    if count > size and np.array_equal(cells, np.arange(size).repeat(count // size)):
        column, repeats = editor.reshape(x, (outer * size, 1, inner)), count // size
        tiled = editor.add(
            "TILE", [column, editor.integers([1, repeats, 1])], (outer * size, repeats, inner), x
        )
        return editor.reshape(tiled, _resized(editor, x, axis, count))
    runs = np.split(cells, np.flatnonzero(np.diff(cells) != 1) + 1)
    if len(runs) > _FEW_SLICES and size * count <= _LARGEST_MATRIX and editor.tensors[x].type == "int8":
        return mixed(editor, x, axis, cells[:, None] == np.arange(size))
    if not count or len(runs) > _MOST_SLICES:
        return None
    return editor.join([editor.slice(x, {axis: range(run[0], run[-1] + 1)}) for run in runs], axis)
