"""Reductions."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..._spec.types import FLOAT64, INT64, Array
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Sizes, axis_index
from .host import host


def _reduced(x: Value, axes: Iterable[int], keepdims: int) -> Sizes:
    chosen = {axis_index(axis, x.rank) for axis in axes}
    return tuple(
        1 if axis in chosen else n for axis, n in enumerate(x.sizes) if keepdims or axis not in chosen
    )


def _register(name: str, reduction: str) -> None:
    @operator(name, moved={"axes": INT64})
    def reduce(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Work:
        def result() -> Sizes:
            given = axes.integers if axes else []
            return _reduced(x, given if given or noop_with_empty_axes else range(x.rank), keepdims)

        parameters = {"first_axis": None if noop_with_empty_axes else 0, "keeps_axes": keepdims}
        return Work("reduce", x.dtype, result, {"reduction": reduction, **parameters})


for _name in ("Mean", "Sum", "Max", "Min", "L1", "L2"):
    _register(f"Reduce{_name}", _name.lower())
_register("ReduceProd", "product")
_register("ReduceSumSquare", "sum_of_squares")
_register("ReduceLogSum", "log_sum")
_register("ReduceLogSumExp", "log_sum_exp")


def _register_search(name: str, smallest: bool) -> None:
    @operator(name)
    def search(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Work:
        parameters = {"axis": axis, "keeps_axes": keepdims, "last": select_last_index, "smallest": smallest}
        return Work("arg_max", INT64, lambda: _reduced(x, [axis], keepdims), parameters)


_register_search("ArgMax", smallest=False)
_register_search("ArgMin", smallest=True)


@operator("Hardmax")
def hardmax(x: Value, *, axis: int = -1) -> Work:
    def mark(values: Array) -> Array:
        marks = np.zeros_like(values)
        if values.size:
            np.put_along_axis(marks, values.argmax(axis, keepdims=True), 1, axis)
        return marks

    return host(mark, x.dtype, x.shape)


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Value, *, axis: int = 0) -> Work:
    return host(lambda values: np.logaddexp.accumulate(values, axis, FLOAT64), x.dtype, x.shape)
