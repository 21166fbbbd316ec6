"""Rules for the operators that move data. They change no value."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._formats.tflite.schema import Operation
from ..._spec.types import Array
from ..editing import Editor
from .axes import picked
from .table import rule


def picked_by_axis(editor: Editor, x: int, cells: Sequence[tuple[int, Array]]) -> int | None:
    for axis, chosen in cells:
        if (result := picked(editor, x, axis, chosen)) is None:
            return None
        x = result
    return x


@rule("GATHER")
def gather(editor: Editor, operation: Operation) -> int | None:
    x, indices = operation.inputs[0], editor.stored(operation.inputs[1])
    axis = operation.options.get("axis", 0) % len(editor.shape(x))
    if indices is None or operation.options.get("batch_dims"):
        return None
    if ((indices < 0) | (indices >= editor.shape(x)[axis])).any():
        return None
    result = picked(editor, x, axis, indices.ravel())
    return None if result is None else editor.reshape(result, editor.shape(operation.outputs[0]))


@rule("REVERSE_V2")
def reverse(editor: Editor, operation: Operation) -> int | None:
    x, axes = operation.inputs[0], editor.stored(operation.inputs[1])
    if axes is None:
        return None
    shape = editor.shape(x)
    return picked_by_axis(
        editor, x, [(axis % len(shape), np.arange(shape[axis])[::-1]) for axis in axes.flat]
    )


@rule("STRIDED_SLICE")
def take_strides(editor: Editor, operation: Operation) -> int | None:
    """The NPU steps only forwards, and only along a height or a width."""
    (x, *given), options, cells = operation.inputs, operation.options, []
    bounds = [values.tolist() for values in map(editor.stored, given) if values is not None]
    if len(bounds) < 3 or any(options.get(name) for name in ("ellipsis_mask", "new_axis_mask", "offset")):
        return None
    for axis, (size, start, end, step) in enumerate(zip(editor.shape(x), *bounds, strict=False)):
        starts, ends, drops = (
            options.get(f"{name}_mask", 0) >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        chosen = np.arange(size)[None if starts else start : None if ends or drops else end : step]
        cells.append((axis, chosen[:1] if drops else chosen))
    if all(step == 1 for step in bounds[2]) or (result := picked_by_axis(editor, x, cells)) is None:
        return None
    return editor.reshape(result, editor.shape(operation.outputs[0]))


@rule("BROADCAST_TO")
def broadcast(editor: Editor, operation: Operation) -> int:
    x, shape = operation.inputs[0], editor.shape(operation.outputs[0])
    old = (1,) * (len(shape) - len(editor.shape(x))) + editor.shape(x)
    repeats = editor.integers([new // size for new, size in zip(shape, old, strict=True)])
    return editor.add("TILE", [editor.reshape(x, old), repeats], shape, x)


def spread(editor: Editor, x: int, block: Sequence[int]) -> int:
    """Each pixel's channels become a block of pixels."""
    (batch, height, width, channels), (tall, wide) = editor.shape(x), block
    rows = editor.transpose(editor.reshape(x, (batch * height, width, tall, channels // tall)), (0, 2, 1, 3))
    return editor.reshape(rows, (batch, height * tall, width * wide, channels // (tall * wide)))


@rule("DEPTH_TO_SPACE")
def depth_to_space(editor: Editor, operation: Operation) -> int:
    return spread(editor, operation.inputs[0], [operation.options["block_size"]] * 2)


def gathered(editor: Editor, x: int, block: Sequence[int]) -> int:
    """Each block of pixels becomes one pixel's channels."""
    (batch, height, width, channels), (tall, wide) = editor.shape(x), block
    rows = editor.reshape(x, (batch * height // tall, tall, width // wide, wide * channels))
    shape = batch, height // tall, width // wide, tall * wide * channels
    return editor.reshape(editor.transpose(rows, (0, 2, 1, 3)), shape)


@rule("SPACE_TO_DEPTH")
def space_to_depth(editor: Editor, operation: Operation) -> int:
    return gathered(editor, operation.inputs[0], [operation.options["block_size"]] * 2)


@rule("TRANSPOSE")
def transpose(editor: Editor, operation: Operation) -> int | None:
    """One that is too large gets fewer axes, by joining those that stay together, or is done in halves."""
    x, given = operation.inputs[0], editor.stored(operation.inputs[1])
    if given is None or not given.size:
        return None
    shape = editor.shape(x)
    order = (given % len(shape)).tolist()
    runs = [run.tolist() for run in np.split(np.array(order), np.flatnonzero(np.diff(order) != 1) + 1)]
    if len(runs) < len(order):
        joined = editor.reshape(x, [math.prod(shape[axis] for axis in run) for run in sorted(runs)])
        result = editor.transpose(joined, [sorted(runs).index(run) for run in runs])
        return editor.reshape(result, editor.shape(operation.outputs[0]))
    axis = int(np.argmax(shape))
    halves = range(shape[axis] // 2), range(shape[axis] // 2, shape[axis])
    parts = [editor.transpose(editor.slice(x, {axis: half}), order) for half in halves if half]
    return editor.join(parts, order.index(axis))
