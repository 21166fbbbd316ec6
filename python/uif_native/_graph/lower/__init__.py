"""Turns a simplified graph into steps for one back end: it fuses nodes, and then packs their weights."""

from __future__ import annotations

from ..._backends.protocol import Backend
from ..._spec.steps import Block, Step
from ..graph import Graph
from . import (  # noqa: F401
    activations,
    attention,
    bags,
    chains,
    columns,
    epilogues,
    layers,
    low_bits,
    quantized,
    scaled_sums,
    vocoders,
)
from .passes import CHAIN, PASSES
from .steps import StepWriter


def lower(graph: Graph, backend: Backend, precision: str = "default", keeps_halves: bool = False) -> Block:
    """Takes the graph apart as it goes, so that no weight is held both packed and plain for long.

    With `keeps_halves`, a GPU gets float16 weights, and so stores what follows from them in float16 too.
    """
    for run_pass in PASSES:
        run_pass(graph)
    if backend.supports(Step("chain", (), (), {})):
        CHAIN(graph)
    return StepWriter(precision, graph.inputs, keeps_halves).block(graph, backend)
