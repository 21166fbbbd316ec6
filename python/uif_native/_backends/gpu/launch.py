"""From the axes of strided arrays to a kernel's grid and arguments."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from ctypes import Structure
from typing import NamedTuple, Protocol

from ..._spec.types import DType, Shape
from .arguments import TYPES, WALK_AXES, Problem, Strides, Walk
from .device import Gpu, Kernel, Pointer, Product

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

    def _pointer(self, offset: int) -> Pointer: ...


class Axis(NamedTuple):
    size: int
    steps: tuple[int, ...]  # one for each array


class Operand(NamedTuple):
    array: Strided | None
    row_steps: Sequence[int]  # up to four
    column_step: int


@functools.cache
def type_index(dtype: DType) -> int:
    return TYPES.index(dtype.name)  # NumPy spells the name afresh each time.


def check_count(what: str, count: int) -> None:
    if count > COUNT_LIMIT:
        raise ValueError(f"{what} is {count:,}, and a GPU call allows {COUNT_LIMIT:,}; split the work")


def axes_of(shape: Sequence[int], *steps: Sequence[int]) -> list[Axis]:
    return list(map(Axis, shape, zip(*steps, strict=True)))


def merge(axes: Iterable[Axis]) -> list[Axis]:
    """Drops axes of size 1, and joins neighbours that every array walks as one."""
    merged: list[Axis] = []
    for size, steps in axes:
        if size == 1:
            continue
        joins = merged and merged[-1].steps == tuple(size * step for step in steps)
        if joins and merged[-1].size * size <= COUNT_LIMIT:
            merged[-1] = Axis(merged[-1].size * size, steps)
        else:
            merged.append(Axis(size, steps))
    return merged


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def padded(values: Sequence[int], length: int, fill: int) -> tuple[int, ...]:
    return (fill,) * (length - len(values)) + tuple(values)


def _pointers(looped: Sequence[Axis], arrays: Sequence[Strided | None]) -> Iterator[list[Pointer]]:
    """Where each array starts, at each position along the axes that a kernel has no room for."""
    for position in itertools.product(*(range(axis.size) for axis in looped)):
        yield [
            Pointer()
            if array is None
            else array._pointer(
                sum(at * axis.steps[which] for at, axis in zip(position, looped, strict=True))
            )
            for which, array in enumerate(arrays)
        ]


def multiply(
    gpu: Gpu,
    product: Product,
    batch: Sequence[Axis],
    row_shape: Sequence[int],
    operands: Sequence[Operand],
    epilogue: Sequence[Structure | Pointer],
    window: Structure,
) -> None:
    """Launches a work-group for each tile. A kernel takes two batch axes; any others are looped over here."""
    check_count("the number of result rows or positions", product.rows)
    check_count("the number of result columns", product.columns)
    check_count("the length of each sum", product.depth)
    kernel, looped, inner = gpu.product_kernel(product), batch[:-2], batch[-2:]
    groups = product._replace(batch=math.prod(axis.size for axis in inner)).tile_count(kernel.tile)
    check_count("the number of tiles", groups)
    sizes = product.rows, product.columns, product.depth
    problem = Problem(0, *sizes, inner[-1].size if inner else 1, padded(row_shape, 4, 1)[1:])
    strides = [
        Strides(
            padded([axis.steps[which] for axis in inner], 2, 0),
            padded(row_steps, 4, 0),
            column_step,
            0 if array is None else type_index(array.dtype),
        )
        for which, (array, row_steps, column_step) in enumerate(operands)
    ]
    for pointers in _pointers(looped, [operand.array for operand in operands]):
        views: list[Structure | Pointer] = []
        for view in zip(pointers, strides, strict=True):
            views += view
        gpu.launch(kernel, groups, problem, *views, *epilogue, *[window] * kernel.takes_window)


def walk(
    name: str, axes: Sequence[Axis], arrays: Sequence[Strided | None], options: Structure, team: int = 1
) -> None:
    """Launches a `team` of work-items for each position along the axes. The first array is the result."""
    result = arrays[0]
    assert result is not None
    if any(axis.size == 0 for axis in axes):
        return
    # In the result's own order, neighbouring work-items write neighbouring elements.
    walked, looped = merge(sorted(axes, key=lambda axis: -abs(axis.steps[0]))), []
    while (count := math.prod(axis.size for axis in walked)) > COUNT_LIMIT or len(walked) > WALK_AXES:
        shortest = min(walked, key=lambda axis: axis.size)  # It takes the fewest launches.
        check_count("the length of an axis", shortest.size)
        walked.remove(shortest)
        looped.append(shortest)
    types = tuple(0 if array is None else type_index(array.dtype) for array in arrays)
    described, gpu = Walk(count=count, rank=len(walked), types=types), result._gpu
    for place, axis in enumerate(reversed(walked)):
        described.sizes[place], described.strides[place] = axis
    for pointers in _pointers(looped, arrays):
        gpu.launch(
            Kernel(name, gpu.group_size),
            ceil_div(count * team, gpu.group_size),
            described,
            options,
            *pointers,
        )
