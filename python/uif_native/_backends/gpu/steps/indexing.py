"""The steps of kernels/gather.h: picking by indices, and whatever a table of places can express."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._spec.steps import Step
from ...._spec.types import INT32, UINT8
from .. import elementwise, launch
from ..arguments import Picks
from ..array import DeviceArray
from .run import Run, order_of
from .table import kind
from .views import along, reshaped, scalar


def _pick(
    run: Run,
    result: DeviceArray,
    x: DeviceArray,
    steps: Sequence[int],
    indices: DeviceArray,
    axes: Sequence[int],
    *,
    is_trusted: bool = False,
) -> DeviceArray:
    """x is walked by `steps`. `indices` has the result's shape and then an entry for each of `axes`."""
    sizes = tuple(x.shape[axis] for axis in axes)
    if result.size and 0 in sizes:
        raise ValueError(f"no index is within an input of shape {x.shape}")
    picks = Picks(len(axes), indices._steps[-1], sizes, tuple(x._steps[axis] for axis in axes))
    limits = " and ".join(f"axis {axis} of size {x.shape[axis]}" for axis in axes)
    fault = None if is_trusted else run.values.new_fault(f"is out of range for {limits}")
    walked = launch.axes_of(result.shape, result._steps, steps, indices._steps[:-1], [0] * result.ndim)
    launch.walk("gather_elements", walked, [result, x, indices, fault], picks)
    return result


def take(
    run: Run, x: DeviceArray, axis: int, indices: DeviceArray, *, is_trusted: bool = False
) -> DeviceArray:
    """As numpy.take. A list of indices keeps the rank, so the result can keep the layout."""
    after = x.ndim - axis - 1
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    result = run.empty(shape, x.dtype, order_of(x) if indices.ndim == 1 and all(x._steps) else None)
    steps = (*x._steps[:axis], *[0] * indices.ndim, *x._steps[axis + 1 :])
    spread = indices[(..., *[None] * (after + 1))]._broadcast((*shape, 1))
    return _pick(run, result, x, steps, spread, [axis], is_trusted=is_trusted)


@kind("gather", "axis")
def gather(run: Run) -> DeviceArray:
    x, index = run.input(0), run.known(1)
    axis = run.parameters["axis"] % x.ndim
    if index is not None and index.size == 1 and -x.shape[axis] <= index.item() < x.shape[axis]:
        return reshaped(run, x[along(axis, index.item())], run.shapes[0])
    return take(run, x, axis, run.input(1))


@kind("gather_elements", "axis")
def gather_elements(run: Run) -> DeviceArray:
    x, indices = run.inputs()
    axis = run.parameters["axis"] % x.ndim
    steps = [0 if each == axis else step for each, step in enumerate(x._steps)]
    return _pick(run, run.empty(indices.shape, x.dtype), x, steps, indices[..., None], [axis])


def _has_few_coordinates(step: Step) -> bool:
    x, indices = (each.shape if each else None for each in step.inputs)
    return (x is not None and len(x) <= 4) or (bool(indices) and (indices or ())[-1] in range(5))


@kind("gather_at", "batch_axes", when=_has_few_coordinates)
def gather_at(run: Run) -> DeviceArray:
    x, indices = run.inputs()
    shape, first, count = run.shapes[0], run.parameters.get("batch_axes") or 0, indices.shape[-1]
    rest = x._steps[first + count :]
    steps = (*x._steps[:first], *[0] * (indices.ndim - 1 - first), *rest)
    spread = indices[(..., *[None] * len(rest), slice(None))]._broadcast((*shape, count))
    return _pick(run, run.empty(shape, x.dtype), x, steps, spread, range(first, first + count))


@kind("look_up", "table")
def look_up(run: Run) -> DeviceArray:
    x, table = run.input(0), run.values.send(run.parameters["table"])
    places = x[..., None]
    places._dtype = UINT8
    return _pick(
        run, run.empty_like(x.shape, table.dtype, [x]), table, [0] * x.ndim, places, [0], is_trusted=True
    )


@kind("pad", "mode", when=lambda step: step.parameters["mode"] != "wrap", sizes=[1, 3])
def pad(run: Run) -> DeviceArray:
    x, pads, shape, mode = run.input(0), run.integers(1), run.shapes[0], run.parameters["mode"]
    axes = [axis % x.ndim for axis in run.integers(3)] or range(len(pads) // 2)
    before = dict.fromkeys(range(x.ndim), 0) | dict(zip(axes, pads, strict=False))
    if mode == "constant" or 0 in shape:
        fill, result = run.optional(2), run.empty(shape, run.stored_type(), order_of(x))
        fill = run.values.send(np.zeros((), x.dtype)) if fill is None else scalar(fill)
        elementwise.copy(fill._broadcast(shape), result)
        inside = result[
            tuple(slice(max(first, 0), max(first + x.shape[axis], 0)) for axis, first in before.items())
        ]
        kept = (slice(max(-first, 0), max(-first, 0) + inside.shape[axis]) for axis, first in before.items())
        elementwise.copy(x[tuple(kept)], inside)
        return result
    for axis, first in before.items():
        size = x.shape[axis]
        if first or shape[axis] != size:
            places, period = np.arange(shape[axis]) - first, max(2 * size - 2, 1)
            if mode == "reflect":
                places = np.minimum(places % period, -places % period)
            x = take(run, x, axis, run.values.send(places.clip(0, size - 1).astype(INT32)), is_trusted=True)
    return x
