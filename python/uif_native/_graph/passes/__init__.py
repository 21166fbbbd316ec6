"""Rewrites of a graph that hold for every input shape. Each pass is a function that edits a `Graph`."""

from __future__ import annotations

from ..ir import Graph
from . import activations, layers, layout, quantized, simplify

PASSES = (
    simplify.expand,
    simplify.skip_identities,
    simplify.fold_constants_but_dequantization,
    layout.cancel_transposes,
    simplify.skip_identities,
    layers.make_layers,
    activations.recognize_activations,
    quantized.stay_in_8_bits,
    simplify.skip_identities,
    simplify.fold_constants,
    layers.fold_scales_and_shifts,
    layers.fuse_residuals,
    activations.fuse_activations,
    quantized.quantize_layers,
    layers.fuse_padding,
    layout.choose_input_layouts,
    layers.fuse_chains,
    layers.pack_layers,
)


def optimize(graph: Graph) -> None:
    for run_pass in PASSES:
        run_pass(graph)
