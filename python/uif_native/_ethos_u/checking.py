"""Has LiteRT run the file that Vela is given, and compares its answers with the model's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._feeds.stream import Sample
from .._formats.tflite.schema import Subgraph, Tensor
from .._optimize.agreement import Tally
from .._optimize.samples import Progress, counted
from .._optimize.spool import Spool
from .._spec.types import Array
from . import litert
from .editing import levels_of
from .reporting import multiply_adds
from .sources import Source

_MOST_WORK, _FEWEST_SAMPLES = 5 * 10**9, 2  # In multiply-adds, which keeps the slow kernels to some seconds.


def feeds_for(subgraph: Subgraph, source: Source, samples: Iterator[Sample]) -> Iterator[litert.Feed]:
    """The samples, in the layout and the types of a subgraph that was made of the source."""
    for sample in samples:
        feed = []
        for array, old, new in zip(
            sample.feed, source.exported.subgraph.inputs, subgraph.inputs, strict=True
        ):
            tensor = subgraph.tensors[new]
            moved = np.moveaxis(array, 1, -1) if old in source.exported.reordered else np.asarray(array)
            levels = levels_of(tensor) if moved.dtype.kind == "f" else None
            feed.append(np.array(levels.rounded(moved) if levels else moved, tensor.dtype, order="C"))
        yield feed


def _real(array: Array, tensor: Tensor) -> Array:
    levels = levels_of(tensor)
    return levels.real(array) if levels and array.dtype.kind in "iu" else array


def compare(data: bytes, subgraph: Subgraph, source: Source, progress: Progress) -> dict[str, Any] | None:
    """The error of each output; or None if the source cannot be run either."""
    work = sum(multiply_adds(subgraph, x) for x in subgraph.operations)
    checks, old = (
        source.checks.part(slice(max(_MOST_WORK // max(work, 1), _FEWEST_SAMPLES))),
        source.exported.subgraph,
    )
    try:
        expected = Spool(source.answers(counted(checks, len(checks), "Running the original", progress)))
    except ValueError as error:
        if isinstance(error, litert.LiteRTError) or source.samples is None:  # Some refuse made-up data.
            return None
        raise
    tallies = [Tally() for _ in subgraph.outputs]
    feeds = feeds_for(subgraph, source, counted(checks, len(checks), "Checking with LiteRT", progress))
    for theirs, ours in zip(expected, litert.answers(data, feeds, litert.REFERENCE), strict=True):
        for place, tally in enumerate(tallies):
            before, after = old.outputs[place], subgraph.outputs[place]
            actual = np.moveaxis(ours[place], -1, 1) if before in source.exported.reordered else ours[place]
            tally.add(_real(theirs[place], old.tensors[before]), _real(actual, subgraph.tensors[after]))
    outputs = [
        tally.summary(subgraph.tensors[x].name) for tally, x in zip(tallies, subgraph.outputs, strict=True)
    ]
    return {
        "samples": len(checks),
        "held_out": source.samples and min(len(source.samples.held_out), len(checks)),
        "error": max((x["error"] for x in outputs), default=0.0),
        "outputs": outputs,
    }
