"""From the axes of strided arrays to a kernel's grid and arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from ctypes import Structure, c_void_p
from typing import NamedTuple, Protocol

from ..._spec.types import DType, Shape
from .arguments import GROUP_SIZE, TYPES, Conversion, Problem, View
from .gpu import Gpu

# Addresses have 64 bits, but a kernel counts rows, columns, positions and work-groups in 32.
COUNT_LIMIT = 2**30


class Strided(Protocol):
    """What a launch needs of a device array."""

    _gpu: Gpu
    _steps: Shape

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def _pointer(self, offset: int) -> c_void_p: ...


class Axis(NamedTuple):
    size: int
    steps: tuple[int, ...]  # one for each array


class Operand(NamedTuple):
    array: Strided | None
    row_steps: Sequence[int]  # up to four
    column_step: int


def check_count(what: str, count: int) -> None:
    if count > COUNT_LIMIT:
        raise ValueError(f"{what} is {count:,}, and a GPU call allows {COUNT_LIMIT:,}; split the work")


def axes_of(shape: Sequence[int], *steps: Sequence[int]) -> list[Axis]:
    return [Axis(size, tuple(array[axis] for array in steps)) for axis, size in enumerate(shape)]


def merge(axes: Iterable[Axis]) -> list[Axis]:
    """Drops axes of size 1, and joins neighbours that every array walks as one."""
    merged: list[Axis] = []
    for size, steps in axes:
        joins = merged and merged[-1].steps == tuple(size * step for step in steps)
        if joins and merged[-1].size * size <= COUNT_LIMIT:
            merged[-1] = Axis(merged[-1].size * size, steps)
        elif size != 1:
            merged.append(Axis(size, steps))
    return merged


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def padded(values: Sequence[int], length: int, fill: int) -> tuple[int, ...]:
    return (fill,) * (length - len(values)) + tuple(values)


def tile_count(rows: int, columns: int, tile: tuple[int, int]) -> int:
    return ceil_div(rows, tile[0]) * ceil_div(columns, tile[1])


def run(
    kernel: str,
    tile: tuple[int, int],
    batch: Sequence[Axis],
    row_shape: Sequence[int],
    columns: int,
    depth: int,
    operands: Sequence[Operand],
    *arguments: Structure,
) -> None:
    """Launches a work-group for each tile. A kernel takes two batch axes; any others are looped over here."""
    rows, looped, inner = math.prod(row_shape), batch[:-2], batch[-2:]
    groups = tile_count(rows, columns, tile) * math.prod(axis.size for axis in inner)
    check_count("the number of result rows or positions", rows)
    check_count("the number of result columns", columns)
    check_count("the length of each sum", depth)
    check_count("the number of tiles", groups)
    problem = Problem(0, rows, columns, depth, inner[-1].size if inner else 1, padded(row_shape, 4, 1)[1:])

    for position in itertools.product(*(range(axis.size) for axis in looped)):
        views = []
        for which, (array, row_steps, column_step) in enumerate(operands):
            if array is None:
                views.append(View())
                continue
            gpu = array._gpu
            offset = sum(at * axis.steps[which] for at, axis in zip(position, looped, strict=True))
            batch_steps = padded([axis.steps[which] for axis in inner], 2, 0)
            kind = TYPES.index(array.dtype.name)
            views.append(
                View(array._pointer(offset), batch_steps, padded(row_steps, 4, 0), column_step, kind)
            )
        gpu.launch(kernel, groups, problem, *views, *arguments)


def copy(source: Strided, target: Strided, scale: float = 1, zero_point: int = 0) -> None:
    """The two have one shape and do not overlap. The target has the source's type or a floating one."""
    if 0 in target.shape:
        return
    batch, rows = merge(axes_of(target.shape, source._steps, target._steps)), list[Axis]()
    while batch and len(rows) < 4:
        if rows and math.prod(axis.size for axis in rows) * batch[-1].size > COUNT_LIMIT:
            break
        rows.insert(0, batch.pop())
    operands = [
        Operand(array, [axis.steps[i] for axis in rows], 0) for i, array in enumerate((source, target))
    ]
    run(
        "copy",
        (GROUP_SIZE, 1),
        batch,
        [axis.size for axis in rows],
        1,
        0,
        operands,
        Conversion(scale, zero_point),
    )
