"""Rules that bring a reduction's axes and sizes to where the NPU wants them."""

from __future__ import annotations

import math

from ..._formats.tflite.schema import Operation
from ..editing import Editor
from .table import rule

_LONGEST_MEAN = 4096  # along one axis
_MOST_SOFTMAX_ROWS = 2**16


@rule("MEAN")
def mean(editor: Editor, operation: Operation) -> int | None:
    """Over the height and the width of one image."""
    (x, given), (result,) = operation.inputs, operation.outputs
    if (stated := editor.stored(given)) is None or not stated.size:
        return None
    shape = editor.shape(x)
    axes = sorted({axis % len(shape) for axis in stated.ravel().tolist()})
    count = math.prod(shape[axis] for axis in axes)
    if axes[-1] - axes[0] < len(axes) and count <= _LONGEST_MEAN:
        outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
        image, over, kept = (1, outer, count, inner), [2], (1, outer, 1, inner)
    else:
        width = max(size for size in range(1, _LONGEST_MEAN + 1) if count % size == 0)
        x = editor.transpose(x, [*axes, *(axis for axis in range(len(shape)) if axis not in axes)])
        others = math.prod(shape) // count
        image, over, kept = (1, count // width, width, others), [1, 2], (1, 1, 1, others)
    if (image, over) == (shape, axes):
        return None
    means = editor.again(
        operation, [editor.reshape(x, image), editor.integers(over)], kept, result, keep_dims=True
    )
    return editor.reshape(means, editor.shape(result))


@rule("ARG_MAX")
def search(editor: Editor, operation: Operation) -> int | None:
    """Along the last axis."""
    (x, given), (result,) = operation.inputs, operation.outputs
    stated, rank = editor.stored(given), len(editor.shape(x))
    if stated is None or (axis := stated.item() % rank) == rank - 1:
        return None
    moved = editor.transpose(x, [*(each for each in range(rank) if each != axis), axis])
    return editor.again(operation, [moved, editor.integers(rank - 1)], editor.shape(result), result)


@rule("SOFTMAX")
def softmax(editor: Editor, operation: Operation) -> int | None:
    """On so many rows at a time as the NPU takes."""
    (x,), (result,) = operation.inputs, operation.outputs
    *others, length = editor.shape(x)
    if (count := math.prod(others)) <= _MOST_SOFTMAX_ROWS:
        return None
    rows = editor.reshape(x, (count, length))
    starts = range(0, count, _MOST_SOFTMAX_ROWS)
    parts = [editor.slice(rows, {0: range(count)[start : start + starts.step]}) for start in starts]
    joined = editor.join([editor.again(operation, [part], editor.shape(part), result) for part in parts], 0)
    return editor.reshape(joined, editor.shape(result))
