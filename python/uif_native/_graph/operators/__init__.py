"""The operators, named and defined as in ONNX."""

# ruff: noqa: F401
from . import (
    activations,
    arithmetic,
    control,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    reductions,
    shapes,
    views,
)
