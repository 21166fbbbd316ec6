"""Views, and the joining and splitting of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._spec.types import INT64
from ..draft import END, Draft, Value, need
from ..sizes import are_same
from .table import aten, general

Size = Value | int

general("alias", "detach", "lift_fresh_copy")(lambda add, x: x)
general("clone")(lambda add, x, memory_format=None: x)
general("t")(lambda add, x: add("Transpose", x))
aten("permute", any_tensor=True)(lambda add, x, dims: add("Transpose", x, perm=[a % x.rank for a in dims]))
aten("unsqueeze", any_tensor=True)(lambda add, x, dim: add("Unsqueeze", x, axes=[dim]))


@aten("squeeze", "squeeze.dim", "squeeze.dims", any_tensor=True)
def squeeze(add: Draft, x: Value, dim: int | Sequence[int] | None = None) -> str:
    if add.result.ndim == x.rank:
        return x
    chosen = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis for axis in chosen if str(x.example.shape[axis]) == "1"]
    need(len(axes) == x.rank - add.result.ndim)
    return add("Squeeze", x, axes=axes)


@aten("transpose.int", any_tensor=True)
def swap_axes(add: Draft, x: Value, first: int, second: int) -> str:
    need(x.rank)
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return add("Transpose", x, perm=order)


@general("view", "_unsafe_view")
def view(add: Draft, x: Value, size: Sequence[Size]) -> str:
    old, new = x.example.shape, add.result.shape
    if are_same(old, new):
        return x
    if x in add.unflattened and are_same([*add.unflattened[x][1], old[-1]], new):
        return add.unflattened[x][0]
    if sum(isinstance(length, Value) or length == -1 for length in size) == 1:
        size = [-1 if isinstance(length, Value) else length for length in size]
    result = add("Reshape", x, add.vector(size), allowzero=1)
    if len(old) > len(new) == 2 and are_same(old[-1:], new[-1:]):
        add.unflattened[result] = x, old[:-1]
    return result


@aten("as_strided", takes_sizes=True)
def restride(add: Draft, x: Value, size: Any, stride: Any, offset: Any = None) -> str:
    """Only as adaptive pooling uses it: to change the strides of axes of size one."""
    need(offset is None and are_same(x.example.shape, add.result.shape))
    for length, old, new in zip(x.example.shape, x.example.stride(), add.result.stride(), strict=True):
        need(str(length) == "1" or str(old) == str(new))
    return x


@general("expand")
def expand(add: Draft, x: Value, size: Sequence[Size], implicit: bool = False) -> str:
    if are_same(x.example.shape, add.result.shape):
        return x
    return add("Expand", x, add.vector([1 if length == -1 else length for length in size]))


@general("repeat")
def repeat(add: Draft, x: Value, repeats: Sequence[Size]) -> str:
    need(repeats)
    extra = list(range(len(repeats) - x.rank))
    return add("Tile", add("Unsqueeze", x, axes=extra) if extra else x, add.vector(repeats))


@general("slice.Tensor")
def take_slice(
    add: Draft, x: str, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> str:
    if not start and end in (None, END) and step == 1:
        return x
    return add("Slice", x, *(add.vector([n]) for n in (start or 0, END if end is None else end, dim, step)))


@general("select.int")
def select(add: Draft, x: Value, dim: int, index: Size) -> str:
    return add("Gather", x, add.cast(index, INT64), axis=dim)


@aten("unbind.int", any_tensor=True)
def unbind(add: Draft, x: Value, dim: int = 0) -> list[str]:
    return [select(add, x, dim, index) for index in range(len(add.result))]


@general("split.Tensor", "split_with_sizes")
def split(add: Draft, x: Value, sizes: Size | Sequence[Size], dim: int = 0) -> list[str]:
    lengths = [sizes] * len(add.result) if isinstance(sizes, Value | int) else sizes
    if not any(isinstance(length, Value) for length in lengths):
        fixed_ends = [0, *itertools.accumulate(map(int, lengths))]
        return [take_slice(add, x, dim, start, end) for start, end in itertools.pairwise(fixed_ends)]
    ends = [add.vector([0])]
    for length in lengths:
        ends.append(add("Add", ends[-1], add.vector([length])))
    return [add("Slice", x, start, end, add.vector([dim])) for start, end in itertools.pairwise(ends)]


@aten("flip", any_tensor=True)
def flip(add: Draft, x: Value, dims: Sequence[int]) -> str:
    need(x.rank and dims)
    backwards = np.full(len(dims), -1, INT64)
    return add("Slice", x, backwards, backwards * END, add.vector(dims), backwards)


@aten("roll", any_tensor=True)
def roll(add: Draft, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> str:
    need(x.rank and dims)
    result: str = x
    for shift, dim in zip(shifts, dims, strict=True):
        if cut := -shift % x.size(dim):
            parts = take_slice(add, result, dim, cut), take_slice(add, result, dim, 0, cut)
            result = add("Concat", *parts, axis=dim)
    return result


@aten("cat", any_tensor=True)
def concatenate(add: Draft, tensors: Sequence[Value], dim: int = 0) -> str:
    parts = [add.cast(x) for x in tensors]
    return add("Concat", *parts, axis=dim) if len(parts) > 1 else str(parts[0])


@aten("stack", any_tensor=True)
def stack(add: Draft, tensors: Sequence[Value], dim: int = 0) -> str:
    return add("Concat", *(add("Unsqueeze", add.cast(x), axes=[dim]) for x in tensors), axis=dim)


@general("slice_scatter")
def replace_slice(
    add: Draft,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> str:
    """What `x[a:b] = part` becomes."""
    need(step == 1 and add.result.is_contiguous())
    if are_same(x.example.shape, part.example.shape):
        return str(add.cast(part))
    before = [take_slice(add, x, dim, 0, start)] if start else []
    after = [] if end in (None, END) else [take_slice(add, x, dim, end)]
    return add("Concat", *before, add.cast(part), *after, axis=dim)


@aten("copy", any_tensor=True)
def copy(add: Draft, x: Value, source: Value, non_blocking: bool = False) -> str:
    """The result has the strides of x, gaps included, and only `as_strided` could tell that ours has not."""
    need(not any("as_strided" in str(user.target) for user in add.node.users))
    return add("Expand", add.cast(source), add("Shape", x))
