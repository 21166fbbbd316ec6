"""The operators, named and defined as in ONNX. Names that ONNX lacks are made by passes and expansions."""

from . import (
    activations,
    arithmetic,
    branches,
    chains,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    reductions,
    resize,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "branches",
    "chains",
    "movement",
    "normalization",
    "pooling",
    "products",
    "quantized",
    "reductions",
    "resize",
    "shapes",
]
