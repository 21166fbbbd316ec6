"""Embedding bags: rows of a table that are gathered only to be summed."""

from __future__ import annotations

from ..._spec.types import FLOAT32
from ..builder import Builder
from ..graph import Value, Work
from ..patterns import Named, Op
from ..rewriting import source_of
from .passes import FUSE

_TABLE = Named("table", lambda x: x.dtype == FLOAT32 and len(x.shape or ()) == 2)
_ROWS = Op("Gather", _TABLE, Named("indices", lambda x: bool(x.shape)), name="rows", sole=True)
_ONE_AXIS = Named("axes", lambda x: x.constant is not None and x.constant.size == 1)


@FUSE.rule(Op("ReduceSum ReduceMean", _ROWS, _ONE_AXIS, name="result"))
def sum_in_place(
    add: Builder, table: Value, indices: Value, rows: Value, axes: Value, result: Value
) -> Value | None:
    assert axes.constant is not None
    if source_of(rows).parameters.get("axis") not in (0, -2) or axes.constant.item() not in (
        indices.rank - 1,
        -2,
    ):
        return None
    reduction = source_of(result)
    options = {"averages": reduction.op == "ReduceMean", "keeps_axis": reduction.parameters["keeps_axes"]}
    return add.step("EmbeddingBag", [table, indices], Work("bags", FLOAT32, result.shape, options))
