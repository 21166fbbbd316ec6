"""What stands around attention: RMS normalisation, rotary positions, caches of a fixed size, and experts."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32, Array
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Sizes, axis_index, broadcast
from .host import host


@operator("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Work:
    def compute(x: Array, scale: Array) -> Array:
        axes = tuple(range(range(x.ndim)[axis], x.ndim))
        squares = np.square(x, dtype=np.float64).sum(axes, keepdims=True)
        normal: Array = x / np.sqrt(squares / np.prod(x.shape[axis:]) + epsilon) * scale
        return normal

    def result() -> Sizes:
        return broadcast(x.sizes, scale.sizes)

    if not x.dtype == scale.dtype == FLOAT32 and x.dtype.kind == scale.dtype.kind == "f":
        return host(compute, scale.dtype, result)
    return Work("rms_norm", x.dtype, result, {"axis": axis, "epsilon": epsilon})


@operator("RotaryEmbedding")
def rotary(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Work:
    parameters = {"interleaved": interleaved, "heads": num_heads, "turned": rotary_embedding_dim}
    return Work("rotary", x.dtype, x.shape, parameters)


@operator("TensorScatter", choices={"mode": ("linear", "circular")})
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Work:
    return Work("tensor_scatter", cache.dtype, cache.shape, {"axis": axis, "circular": mode == "circular"})


@operator("GroupedMatMul")
def grouped_matmul(
    x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0
) -> Work:
    """ONNX's own definition would copy a matrix of weights for each row."""

    def result() -> Sizes:
        return *groups.sizes, weights.sizes[axis_index(1 if transB else 2, weights.rank)]

    return Work("grouped_matmul", x.dtype, result, {"transposed": transB})
