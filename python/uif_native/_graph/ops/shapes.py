"""Operators that only look at data another way, and those that compute shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder import Builder
from ..ir import Array
from ..registry import Expander, expansion, operator
from ..tensor import Tensor, check_size, normalize_axis


@operator("Identity")
def identity(b: Builder, x: Tensor) -> Tensor:
    return x


@expansion("Dropout")
def dropout(add: Expander, x: str, ratio: Any = "", training_mode: str = "", *, seed: int = 0) -> str:
    """The identity: the ONNX reader refuses a `training_mode` that could be true."""
    return x


@operator("Shape", shape_only=["x"])
def shape_of(b: Builder, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.of(np.array(x.shape[start:end], np.int64))


@operator("Size", shape_only=["x"])
def size_of(b: Builder, x: Tensor) -> Tensor:
    return Tensor.of(np.int64(x.size))


@operator("ConstantOfShape", static=["shape"])
def constant_of_shape(b: Builder, shape: Sequence[int], *, value: Array | None = None) -> Tensor:
    fill = Tensor.of(np.float32(0) if value is None else value.reshape(()))
    check_size(shape, fill.dtype)
    return fill.broadcast(tuple(shape))


@operator("OnesLike", shape_only=["x"])
def ones_like(b: Builder, x: Tensor) -> Tensor:
    return Tensor.of(np.ones(x.shape, x.dtype))


@expansion("Range")
def typed_range(add: Expander, start: str, limit: str, delta: str, *, stash_type: int = 1) -> str:
    return add("CastLike", add("Count", start, limit, delta), start)


@operator("Count", static=["start", "limit", "delta"])
def count(b: Builder, start: float, limit: float, delta: float) -> Tensor:
    length = max(math.ceil((limit - start) / delta), 0)
    check_size((length,), np.float64)
    return Tensor.of(start + np.arange(length) * delta)


@operator("Reshape", static=["shape"])
def reshape(b: Builder, x: Tensor, shape: Sequence[int], *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape[x.rank :]:
        raise ValueError(f"a 0 in {list(shape)} copies the size of an axis that the input lacks")
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    if sizes.count(-1) == 1 and 0 not in sizes and x.size % math.prod(sizes) == 0:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return b.reshape(x, sizes)


@operator("Flatten")
def flatten(b: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", static=["axes"])
def squeeze(b: Builder, x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    dropped = [axis for axis, size in enumerate(x.shape) if size == 1]
    if axes is not None:
        dropped = [normalize_axis(axis, x.rank) for axis in np.ravel(axes).tolist()]
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze", static=["axes"])
def unsqueeze(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape, added = list(x.shape), np.ravel(axes).tolist()
    for axis in sorted(normalize_axis(axis, x.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@operator("AlongAxis", shape_only=["like"])
def along_axis(b: Builder, values: Tensor, like: Tensor, *, axis: int) -> Tensor:
    """Shapes a vector so that it broadcasts along one axis of `like`."""
    if values.rank != 1 or values.size == 1:
        return b.reshape(values, ()) if values.size == 1 else values
    axis = normalize_axis(axis, like.rank)
    if values.size != like.shape[axis]:
        raise ValueError(
            f"axis {axis} has size {like.shape[axis]}, but {values.size} values are given for it"
        )
    return b.reshape(values, (values.size, *[1] * (like.rank - axis - 1)))


@operator("Transpose")
def transpose(b: Builder, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transposed(range(x.rank)[::-1] if perm is None else perm)


@operator("MatrixTranspose")
def matrix_transpose(b: Builder, x: Tensor) -> Tensor:
    return x.transposed([*range(x.rank)[:-2], *range(x.rank)[-2:][::-1]])


@operator("Expand", static=["shape"])
def expand(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    check_size(shape, x.dtype)
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(shape)))


@operator("Slice", static=["starts", "ends", "axes", "steps"])
def take_slice(
    b: Builder,
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Tensor:
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"{starts=}, {ends=}, {axes=} and {steps=} must be equally long")
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = normalize_axis(given, x.rank)
        # Going backwards from before the beginning, ONNX starts at the first element; Python takes none.
        x = x.sliced(axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Split", static=["split"], outputs=None)
def split_along(
    b: Builder, x: Tensor, split: Sequence[int] | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Tensor]:
    axis = normalize_axis(axis, x.rank)
    size, parts = x.shape[axis], len(b.node.outputs)
    if not split:
        most = -(-size // parts)
        split = [min(most, max(size - most * part, 0)) for part in range(parts)]
    if sum(split) != size or len(split) != parts or min(split) < 0 or num_outputs not in (0, parts):
        raise ValueError(f"cannot split {size} into {list(split)} for {parts} outputs")
    return [x.sliced(axis, sum(split[:part]), sum(split[: part + 1])) for part in range(parts)]
