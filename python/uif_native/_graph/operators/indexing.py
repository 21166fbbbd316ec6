"""Operators that pick or place elements by their indices."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..._spec.types import FLOAT64, INT64, Array
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Size, Sizes, Unknown, Varying, axis_index
from .host import host

_REDUCTIONS = {"reduction": ("none", "add", "mul", "max", "min", "mean")}


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Work:
    def result() -> Sizes:
        index = axis_index(axis, x.rank)
        return (*x.sizes[:index], *indices.sizes, *x.sizes[index + 1 :])

    def elements() -> list[Size | None]:
        numbers = x.numbers
        return [numbers[axis_index(index, len(numbers))] for index in indices.integers]

    return Work("gather", x.dtype, result, {"axis": axis}, elements=elements)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Work:
    return Work("gather_elements", x.dtype, indices.shape, {"axis": axis})


@operator("GatherND")
def gather_at(x: Value, indices: Value, *, batch_dims: int = 0) -> Work:
    def result() -> Sizes:
        if not indices.sizes or not isinstance(coordinates := indices.sizes[-1], int):
            raise Unknown
        return (*indices.sizes[:-1], *x.sizes[batch_dims + coordinates :])

    return Work("gather_at", x.dtype, result, {"batch_axes": batch_dims})


@operator("ScatterND", choices=_REDUCTIONS)
def scatter_at(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Work:
    if reduction == "mean":
        return _scatter_mean(x, indices, updates, _pick_slices)
    return Work("scatter_at", x.dtype, x.shape, {"reduction": reduction})


@operator("ScatterElements", choices=_REDUCTIONS)
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Work:
    if reduction == "mean":
        return _scatter_mean(x, indices, updates, functools.partial(_pick_elements, axis=axis))
    return Work("scatter_elements", x.dtype, x.shape, {"axis": axis, "reduction": reduction})


@expansion("Scatter")
def scatter(add: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0) -> Value:
    return add("ScatterElements", x, indices, updates, axis=axis)


def _pick_slices(x: Array, indices: Array) -> Array:
    if indices.shape[-1] == 0:
        return np.broadcast_to(x, indices.shape[:-1] + x.shape)
    return np.asarray(x[tuple(np.moveaxis(indices, -1, 0))])


def _pick_elements(x: Array, indices: Array, axis: int) -> Array:
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} must have {x.ndim} axes, as the data has")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return np.asarray(x[tuple(coordinates)])


def _scatter_mean(x: Value, indices: Value, updates: Value, pick: Callable[[Array, Array], Array]) -> Work:
    if x.dtype.kind not in "iuf" or updates.dtype != x.dtype or indices.dtype.kind != "i":
        given = f"{x.dtype}, {indices.dtype} and {updates.dtype}"
        raise ValueError(f"a mean needs numbers, whole indices and updates of the data's type, not {given}")

    def average(x: Array, indices: Array, updates: Array) -> Array:
        places = pick(np.arange(x.size).reshape(x.shape), indices)
        if places.shape != updates.shape:
            raise ValueError(f"the updates must have the shape {places.shape}, not {updates.shape}")
        places, counts = places.ravel(), np.bincount(places.ravel(), minlength=x.size) + 1

        def total(scale: float) -> Array:
            wide = FLOAT64 if x.dtype.kind == "f" else object  # Python's integers do not overflow.
            sums: Array = x.ravel().astype(wide) * scale
            np.add.at(sums, places, updates.ravel().astype(wide) * scale)
            return sums

        if x.dtype.kind != "f":
            return np.asarray(total(1) // counts.astype(object)).reshape(x.shape)
        means = total(1) / counts
        return np.where(np.isfinite(means), means, total(2.0**-64) / counts * 2.0**64).reshape(x.shape)

    return host(average, x.dtype, x.shape)


@operator("NonZero")
def non_zero(x: Value) -> Work:
    return Work("non_zero", INT64, (Varying() if x.shape is None else x.rank, Varying()))


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Work:
    return Work("triangle", x.dtype, x.shape, {"upper": upper})
