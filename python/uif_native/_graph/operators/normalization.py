"""Normalisations and softmax."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32, INT64
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, axis_index

_FLOAT32_STATISTICS = {"stash_type": (1,)}


@expansion(
    "BatchNormalization",
    choices={"training_mode": (0,), "spatial": (1,)},
    refused_outputs=("running_mean", "running_var", "saved_mean", "saved_var"),
)
def batch_norm(
    add: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # Concerns only training.
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    factor = add("Div", scale, add("Sqrt", add("Add", variance, np.array(epsilon, FLOAT32))))
    return add("Affine", x, factor, add("Sub", bias, add("Mul", mean, factor)))


@operator("Affine", internal=True)
def affine(x: Value, scale: Value, shift: Value) -> Work:
    """A scale and a shift for each channel."""
    return Work("affine", x.dtype, x.shape)


@operator("GroupNormalization", choices=_FLOAT32_STATISTICS)
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Work:
    return Work("group_norm", x.dtype, x.shape, {"groups": num_groups, "epsilon": epsilon})


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Work:
    return Work("group_norm", x.dtype, x.shape, {"epsilon": epsilon})


@operator("LayerNormalization", choices=_FLOAT32_STATISTICS, outputs=3)
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Work:
    def statistics() -> Sizes:
        first = axis_index(axis, x.rank)
        return x.sizes[:first] + (1,) * (x.rank - first)

    parameters = {"axis": axis, "epsilon": epsilon}
    return Work("layer_norm", x.dtype, x.shape, parameters, further=[(FLOAT32, statistics)] * 2)


@expansion("LRN")
def local_response_norm(
    add: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    # With the channels as the one spatial axis, the neighbourhood's mean is an average pool.
    squares = add("Transpose", add("Reshape", add("Mul", x, x), np.array([0, 0, -1], INT64)), perm=[0, 2, 1])
    window = {"kernel_shape": [size], "pads": [(size - 1) // 2, size // 2], "count_include_pad": 1}
    means = add("Transpose", add("AveragePool", squares, **window), perm=[0, 2, 1])
    energy = add("Reshape", means, add("Shape", x), allowzero=1)
    base = add("Add", add("Mul", energy, np.array(alpha, FLOAT32)), np.array(bias, FLOAT32))
    if beta != 0.75:
        return add("Div", x, add("Pow", base, np.array(beta, FLOAT32)))
    root = add("Sqrt", base)  # The usual power is two square roots.
    return add("Div", x, add("Mul", root, add("Sqrt", root)))


@operator("Softmax")
def softmax(x: Value, *, axis: int = -1) -> Work:
    return Work("softmax", x.dtype, x.shape, {"axis": axis})


@operator("LogSoftmax")
def log_softmax(x: Value, *, axis: int = -1) -> Work:
    return Work("softmax", x.dtype, x.shape, {"axis": axis, "log": True})
