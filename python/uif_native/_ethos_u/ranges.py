"""Measures float tensors on samples, and chooses their levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._formats.tflite.export.serializing import serialize
from .._formats.tflite.schema import File
from .._optimize.quantization.rounding import Histogram
from .._optimize.quantization.watching import LARGEST_INPUT
from .._spec.types import Array
from . import litert
from .editing import Levels, readers_in

Feeds = Callable[[str], Iterable[litert.Feed]]  # It is told what they are for.
_HEADROOM = 1.5  # With 16 bits, some can be spared for samples that reach further.


class Range(NamedTuple):
    low: float
    high: float
    in_8_bits: Levels


def in_16_bits(low: float, high: float) -> Levels:
    return Levels(float(np.float32(_HEADROOM * max(-low, high) / 32767)) or 1.0, 0, "int16")


def measure(file: File, tensors: Collection[int], feeds: Feeds) -> dict[int, Range]:
    """Those that are empty, huge or not finite are left out."""
    subgraph, readers = file.subgraphs[0], readers_in(file.subgraphs[0])
    probe = serialize(File([subgraph._replace(outputs=tuple(tensors)), *file.subgraphs[1:]], {}))
    betas = {
        x: reader.options["beta"]
        for x in tensors
        for reader in readers[x]
        if reader and reader.name == "SOFTMAX" and len(readers[x]) == 1 and reader.options.get("beta", 0) > 0
    }

    def watch(doing: str) -> Iterator[tuple[int, Array]]:
        for arrays in litert.answers(probe, feeds(doing), litert.FAST):
            for x, array in zip(tensors, arrays, strict=True):
                if array.size and x in betas:  # What lies far below its row's largest value has no effect.
                    reach = math.log(512 * array.shape[-1]) / betas[x]
                    yield x, np.maximum(array, array.max(-1, keepdims=True) - np.float32(reach))
                elif array.size:
                    yield x, array

    bounds = {x: np.full(2, -np.inf) for x in tensors}
    for x, array in watch("Measuring what is still in floats"):  # A NaN stays, and fails the bound.
        bounds[x] = np.maximum(bounds[x], (-array.min(), array.max()))
    usable = {
        x: (-float(ends[0]), float(ends[1])) for x, ends in bounds.items() if abs(ends).max() < LARGEST_INPUT
    }
    histograms = {x: Histogram(*ends) for x, ends in usable.items()}
    for x, array in watch("Finding its ranges"):
        if x in histograms:
            histograms[x].add(array)
    grids = {x: histogram.best_grid(symmetric=False) for x, histogram in histograms.items()}
    return {
        x: Range(*usable[x], Levels(grid.scale.item(), grid.zero_point.item() - 128))
        for x, grid in grids.items()
    }
