"""Strided views of memory that need not exist yet.

A tensor's shape is always the model's own (channels first); its layout lives in its strides. So a transpose,
a slice or a broadcast costs nothing, and data stays channels-last without any operator having to know.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from .ir import Array

Shape = tuple[int, ...]


@functools.cache
def _memory_size() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return 1 << 40


def check_size(shape: Sequence[int], dtype: npt.DTypeLike) -> None:
    """Refuses an array that could never be filled, before the operating system promises it."""
    if any(size < 0 for size in shape):
        raise ValueError(f"the shape {tuple(shape)} has a negative size")
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    if needed > _memory_size():
        raise ValueError(
            f"an array of shape {tuple(shape)} needs {needed / 1e9:.3g} GB, "
            f"and this machine has {_memory_size() / 1e9:.3g} GB"
        )


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(eq=False)
class Storage:
    """A block of memory. Only a constant has `data`; the others get their place when the plan is complete."""

    nbytes: int
    data: Array | None = None


@dataclass(frozen=True)
class Tensor:
    """`strides` and `offset` count elements."""

    storage: Storage
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(shape: Sequence[int], dtype: npt.DTypeLike, order: Sequence[int] | None = None) -> Tensor:
        """A tensor on a storage of its own, with its axes in `order`, outermost first."""
        check_size(shape, dtype)
        strides, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= shape[axis]
        kind = np.dtype(dtype)
        return Tensor(Storage(size * kind.itemsize), kind, tuple(shape), tuple(strides))

    @staticmethod
    def of(value: npt.ArrayLike) -> Tensor:
        array = np.asarray(value)
        tensor = Tensor.dense(array.shape, array.dtype)
        tensor.storage.data = np.require(array, requirements=["C", "A"]).reshape(-1).view(np.uint8)
        return tensor

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.data is not None

    @property
    def value(self) -> Array:
        assert self.storage.data is not None, "only a constant has a value"
        return self.view_of(self.storage.data)

    def view_of(self, memory: Array) -> Array:
        """This tensor as an array, given its storage's bytes. NumPy checks that it lies within them."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        item = self.dtype.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory.data, self.offset * item, strides)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost; channels-last where sizes of one leave that open."""
        for order in (channels_last_order(self.rank), tuple(range(self.rank))):
            strides = [abs(self.strides[axis]) for axis in order if self.shape[axis] > 1]
            if strides == sorted(strides, reverse=True):
                return order
        return tuple(sorted(range(self.rank), key=lambda axis: -abs(self.strides[axis])))

    @property
    def is_contiguous(self) -> bool:
        flat = self.reshaped((self.size,))
        return self.size <= 1 or (flat is not None and flat.strides == (1,))

    @property
    def is_channels_last(self) -> bool:
        """Whether each pixel's channels are adjacent and the pixels evenly spaced."""
        channels = self.shape[1]
        if not self.size:
            return True
        rows = self.channels_last().reshaped((self.size // channels, channels))
        if rows is None:
            return False
        return (channels == 1 or rows.strides[1] == 1) and (rows.shape[0] == 1 or rows.strides[0] >= channels)

    def channels_last(self) -> Tensor:
        """The (N, *spatial, C) view that kernels take."""
        return self.transposed(channels_last_order(self.rank))

    def transposed(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise ValueError(f"{tuple(order)} is not an order of {self.rank} axes")
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        kept = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(kept)
        strides[axis] *= step if len(kept) > 1 else 1
        offset = self.offset + (kept[0] * self.strides[axis] if kept else 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Shape) -> Tensor:
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"the shape {self.shape} does not broadcast to {shape}")
        added = len(shape) - self.rank
        kept = zip(self.shape, shape[added:], self.strides, strict=True)
        strides = (0,) * added + tuple(stride if old == new else 0 for old, new, stride in kept)
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """The same elements in another shape, or None where no strides can express that."""
        if math.prod(shape) != self.size or any(size < 0 for size in shape):
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        runs: list[list[int]] = []  # [length, stride] of each evenly spaced run of axes
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size > 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            elif size > 1:
                runs.append([size, stride])
        strides = []
        length = stride = 1
        for size in reversed(shape):
            if size > 1 and self.size:
                if length == 1:
                    length, stride = runs.pop()
                if length % size:
                    return None
                length //= size
            strides.append(stride)
            stride *= size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))
