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


def _resized(run: Run, line: Array, scale: Array | None, size: int) -> Array:
    operands = [line, scale, np.array([size], INT64) if scale is None else None]
    inputs = [None if x is None else Tensor(x.dtype, x.shape, constant=x) for x in operands]
    parameters = {**run.parameters, "axes": None}
    return evaluate(run.step._replace(inputs=inputs, parameters=parameters))[0]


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
        # A result lies between an even cell and an odd one. Resizing their parity gives the odd one's weight.
        between, odd = (_resized(run, line.astype(FLOAT32), scale, size) for line in (cells, cells % 2))
        weights = [run.values.send(w.reshape(-1, *[1] * (x.ndim - 1 - axis))) for w in (1 - odd, odd)]
        part = apply(run, "mul", [_take(run, x, axis, 2 * np.rint(between / 2)), weights[0]])
        x = apply(run, "affine", [_take(run, x, axis, between // 2 * 2 + 1), weights[1], part])
    return x
