"""Nearest and linear resizing, one axis at a time. The CPU's own rules say which cells each result takes."""

from __future__ import annotations

import numpy as np

from ...._spec.steps import Step, Tensor
from ...._spec.types import FLOAT32, INT32, INT64, Array
from ...cpu.program import evaluate
from ..array import DeviceArray
from .arithmetic import apply
from .indexing import take
from .run import Run
from .table import is_float32, kind


def _is_simple(step: Step) -> bool:
    given = step.parameters
    blends_two = given["mode"] == "linear" and is_float32(step) and not given.get("antialias")
    return (
        (given["mode"] == "nearest" or blends_two) and given["policy"] == "stretch" and len(step.inputs) < 4
    )


def _resized(run: Run, lines: Array, scale: Array | None, size: int, **changes: str) -> Array:
    operands = [lines, scale, np.array([size], INT64) if scale is None else None]
    inputs = [None if x is None else Tensor(x.dtype, x.shape, constant=x) for x in operands]
    parameters = {**run.parameters, "axes": [-1], **changes}
    return evaluate(run.step._replace(inputs=inputs, parameters=parameters))[0]


def _neighbours(run: Run, cells: Array, scale: Array | None, size: int) -> list[tuple[Array, Array]]:
    """The cell before each result and the one after it, each with its weight."""
    nearest = _resized(run, cells, scale, size, mode="nearest", rounding="round_prefer_floor")
    # Both are within one of the nearest, so their remainders by 3 tell them apart, however long the axis.
    shares, results = _resized(run, np.eye(3, dtype=FLOAT32)[:, cells % 3], scale, size), np.arange(size)
    before = nearest - (shares[(nearest - 1) % 3, results] > 0)
    first, second = (shares[each % 3, results] for each in (before, before + 1))
    # Past an end, the end cell is taken in two halves, since a weight of 0 would make a NaN of infinity.
    is_end = (second == 0) & np.isin(before, cells[[0, -1]])
    first[is_end] = second[is_end] = 0.5
    return [(before, first), (before + ~is_end, second)]


def _take(run: Run, x: DeviceArray, axis: int, places: Array) -> DeviceArray:
    indices = places.clip(0, x.shape[axis] - 1).astype(INT32)
    return take(run, x, axis, run.values.send(indices), is_trusted=True)


@kind(
    "resize",
    "mode coordinates rounding policy axes outside cubic_a inside_only antialias",
    when=_is_simple,
    sizes=[1, 2],
)
def resize(run: Run) -> DeviceArray:
    x, scales = run.input(0), run.known(1)
    for place, given in enumerate(run.parameters.get("axes") or range(x.ndim)):
        axis, scale = given % x.ndim, None if scales is None or not scales.size else scales[place : place + 1]
        cells, size = np.arange(x.shape[axis], dtype=INT64), run.shapes[0][axis]
        if size == len(cells) and (scale is None or scale == 1):
            continue
        if run.parameters["mode"] == "nearest":
            x = _take(run, x, axis, _resized(run, cells, scale, size))
            continue
        before, after = (
            [_take(run, x, axis, places), run.values.send(weights.reshape(-1, *[1] * (x.ndim - 1 - axis)))]
            for places, weights in _neighbours(run, cells, scale, size)
        )
        x = apply(run, "affine", [*after, apply(run, "mul", before)])
    return x
