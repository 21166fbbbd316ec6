"""Steps that move data. They copy only where no strides can express the result."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ...._spec.types import Shape
from .. import elementwise, launch
from ..array import DeviceArray, dense_steps
from .run import Run, order_of
from .table import kind


def along(axis: int, part: slice | int) -> tuple[slice | int, ...]:
    return (slice(None),) * axis + (part,)


def reshaped(run: Run, x: DeviceArray, shape: Shape) -> DeviceArray:
    if x.size == 0:
        return x._view(shape, dense_steps(shape))
    # Each stretch that x walks evenly must be cut into whole axes of the new shape.
    stretches, steps, left, step = launch.merge(launch.axes_of(x.shape, x._steps)), list[int](), 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, (step,) = stretches.pop()
        if left % size:
            return run.copy(x)._view(shape, dense_steps(shape))
        steps.append(step)
        left, step = left // size, step * size
    return x._view(shape, steps[::-1])


@kind("reshape flatten squeeze unsqueeze", "allow_zero axis", sizes=[1], is_view=True)
def reshape(run: Run) -> DeviceArray:
    return reshaped(run, run.input(0), run.shapes[0])


@kind("transpose", "order", is_view=True)
def transpose(run: Run) -> DeviceArray:
    order = run.parameters.get("order")
    return run.input(0).transpose(*[] if order is None else [tuple(order)])


@kind("expand", sizes=[1], is_view=True)
def expand(run: Run) -> DeviceArray:
    return run.input(0)._broadcast(run.shapes[0])


@kind("slice", sizes=[1, 2, 3, 4], is_view=True)
def take_slice(run: Run) -> DeviceArray:
    x, starts = run.input(0), run.integers(1)
    axes, strides = run.integers(3) or range(len(starts)), run.integers(4) or [1] * len(starts)
    offset, steps = 0, list(x._steps)
    for start, axis, stride in zip(starts, axes, strides, strict=True):
        size = x.shape[axis]
        offset += steps[axis] * max(min(start + size * (start < 0), size - 1), 0)
        steps[axis] *= max(min(stride, size), -size)
    return x._view(run.shapes[0], steps, offset)


def _parts(whole: DeviceArray, axis: int, shapes: list[Shape]) -> list[DeviceArray]:
    ends = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    return [whole[along(axis % whole.ndim, slice(*pair))] for pair in itertools.pairwise(ends)]


@kind("split", "axis", sizes=[1], is_view=True)
def split(run: Run) -> list[DeviceArray]:
    return _parts(run.input(0), run.parameters["axis"], list(run.shapes))


@kind("concat", "axis")
def concat(run: Run) -> DeviceArray:
    parts = run.inputs()
    order = order_of(max(parts, key=lambda part: part.size * all(part._steps)))
    result = run.empty(run.shapes[0], run.stored_type(), order)
    for part, place in zip(
        parts, _parts(result, run.parameters["axis"], [x.shape for x in parts]), strict=True
    ):
        elementwise.copy(part, place)
    return result


@kind("tile", sizes=[1])
def tile(run: Run) -> DeviceArray:
    x = run.input(0)
    shape = [size for pair in zip(run.integers(1), x.shape, strict=True) for size in pair]
    return reshaped(run, x._view(shape, [each for step in x._steps for each in (0, step)]), run.shapes[0])


@kind("rearrange_blocks", "block depth_first to_space")
def rearrange_blocks(run: Run) -> DeviceArray:
    x, block, to_space = run.input(0), run.parameters["block"], run.parameters.get("to_space")
    images, channels, height, width = x.shape if to_space else run.shapes[0]
    depth, order = [channels // block**2, block, block], [0, 1, 4, 2, 5, 3]
    if not run.parameters.get("depth_first"):
        depth, order = depth[::-1], [0, 3, 4, 1, 5, 2]
    deep = (images, *depth, height, width)
    if to_space:
        return reshaped(run, reshaped(run, x, deep).transpose(order), run.shapes[0])
    blocks = reshaped(run, x, tuple(deep[axis] for axis in order))
    return reshaped(run, blocks.transpose(np.argsort(order).tolist()), run.shapes[0])


def scalar(x: DeviceArray) -> DeviceArray:
    assert math.prod(x.shape) == 1
    return x._view((), ())
