"""What ONNX Runtime's optimisers fuse, taken apart again. Our own rules then fuse it in their way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..._spec.types import INT32
from ..builder import Builder
from ..graph import Value
from ..registry import expansion
from .attention import count_along
from .shapes import integers
from .windows import WINDOWED

# The activations that a fused product may name, with their parameters in order.
_ACTIVATIONS = {
    "": (),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _total(add: Builder, x: Value, *terms: Value | None) -> Value:
    """A bias should come first, where it can join the product that gave `x`."""
    return add("Sum", x, *filter(None, terms))


@expansion("com.microsoft.Gelu")
def gelu(add: Builder, x: Value) -> Value:
    return add("Gelu", x)


@expansion("com.microsoft.BiasGelu")
def bias_gelu(add: Builder, x: Value, bias: Value) -> Value:
    return add("Gelu", add("Add", x, bias))


@expansion("com.microsoft.FastGelu")
def fast_gelu(add: Builder, x: Value, bias: Value | None = None) -> Value:
    return add("Gelu", _total(add, x, bias), approximate="tanh")


@expansion("com.microsoft.GemmFastGelu")
def product_fast_gelu(add: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fast_gelu(add, add("MatMul", x, weights), bias)


@expansion("com.microsoft.QuickGelu")
def quick_gelu(add: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return add("Swish", x, alpha=alpha)


@expansion("com.microsoft.BiasSplitGelu")
def bias_split_gelu(add: Builder, x: Value, bias: Value) -> Value:
    left, right = add.outputs_of("Split", [add("Add", x, bias)], {"axis": -1}, 2)
    return add("Mul", left, add("Gelu", right))


@expansion("com.microsoft.BiasAdd")
def bias_add(add: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return _total(add, x, bias, skip)


@expansion("com.microsoft.BiasSoftmax")
def bias_softmax(add: Builder, x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    """The bias's own shape says how it broadcasts."""
    return add("FlatSoftmax", add("Add", x, bias), op="Softmax", axis=axis)


@expansion("com.microsoft.TransposeMatMul")
@expansion("com.microsoft.FusedMatMul")
def fused_matmul(
    add: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, flips: int, has_rows_first: int) -> Value:
        if not (flips or has_rows_first) or x.rank < 2:
            return x
        order = [*range(1, x.rank - 1), 0, x.rank - 1] if has_rows_first else [*range(x.rank)]
        return add("Transpose", x, perm=[*order[:-2], order[-1], order[-2]] if flips else order)

    product = add("MatMul", arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return product if alpha == 1 else add("Mul", product, np.array(alpha, product.dtype))


@expansion(
    "com.microsoft.FusedGemm",
    choices={"activation": [name for name in _ACTIVATIONS if name != "Clip"]},
    more_attributes=dict.fromkeys(("transA", "transB"), "int")
    | dict.fromkeys(("alpha", "beta", "activation_alpha", "activation_beta", "activation_gamma"), "float"),
)
def fused_gemm(
    add: Builder, a: Value, b: Value, c: Value | None = None, *, activation: str = "", **given: Any
) -> Value:
    product = add("Gemm", a, b, c, **{name: x for name, x in given.items() if "_" not in name})
    names = [name for name in _ACTIVATIONS[activation] if f"activation_{name}" in given]
    return add(activation or "Identity", product, **{name: given[f"activation_{name}"] for name in names})


@expansion(
    "com.microsoft.FusedConv",
    choices={"activation": _ACTIVATIONS, **cast(dict[str, Any], WINDOWED["choices"])},
    more_attributes=WINDOWED["more_attributes"],
)
def fused_convolution(
    add: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    **window: Any,
) -> Value:
    names = _ACTIVATIONS[activation]
    if len(activation_params) < len(names):
        raise ValueError(f"{activation} needs {len(names)} activation_params, not {list(activation_params)}")
    total = _total(add, add("Conv", x, weights, bias, group=group, **window), residual)
    return add(activation or "Identity", total, **dict(zip(names, activation_params, strict=False)))


def _channels_first(add: Builder, x: Value, rank: int) -> Value:
    return add("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])


def _channels_last(add: Builder, x: Value, rank: int) -> Value:
    return add("Transpose", x, perm=[0, *range(2, rank), 1])


@expansion("com.microsoft.NhwcConv", **WINDOWED)
def convolve_channels_last(
    add: Builder, x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **window: Any
) -> Value:
    rank = weights.rank
    operands = (_channels_first(add, each, rank) for each in (x, weights))
    return _channels_last(add, add("Conv", *operands, bias, group=group, **window), rank)


@expansion("com.microsoft.GroupNorm", choices={"activation": (0, 1)})
def group_norm(
    add: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    image = _channels_first(add, x, 4) if channels_last else x
    normal = add("GroupNormalization", image, scale, bias, num_groups=groups, epsilon=epsilon)
    result = add("Swish", normal) if activation else normal
    return _channels_last(add, result, 4) if channels_last else result


@expansion(
    "com.microsoft.SkipGroupNorm",
    outputs=2,
    choices={"activation": (0, 1), "channels_last": (1,)},
    more_attributes={"channels_last": "int", "epsilon": "float"},
)
def skip_group_norm(
    add: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    **options: Any,
) -> list[Value]:
    total = _total(add, x, bias, add("Unsqueeze", skip, integers(1, 2)) if skip.rank == 2 else skip)
    return [group_norm(add, total, scale, shift, groups=groups, activation=activation, **options), total]


def _inverse_rms(add: Builder, x: Value, axis: int, epsilon: float) -> Value:
    axes = range(axis, 0 if axis < 0 else x.rank)
    squares = add("ReduceMean", add("Mul", x, x), integers(*axes))
    return add("Reciprocal", add("Sqrt", add("Add", squares, np.array(epsilon, x.dtype))))


@expansion("SimplifiedLayerNormalization", outputs=None)
def rms_norm(
    add: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Value]:
    normal = add("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)
    return [normal, _inverse_rms(add, x, axis, epsilon)] if outputs > 1 else [normal]


@expansion("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    add: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _total(add, x, bias, skip)
    inverse = _inverse_rms(add, total, -1, epsilon)
    mean = add("ConstantOfShape", add("Shape", inverse))
    return [add("RMSNormalization", total, scale, epsilon=epsilon), mean, inverse, total]


@expansion("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    add: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _total(add, x, bias, skip)
    # The statistics have a node of their own, which drops out unless they are read.
    _, mean, inverse = add.outputs_of("LayerNormalization", [total, scale], {"epsilon": epsilon}, 3)
    return [add("LayerNormalization", total, scale, shift, epsilon=epsilon), mean, inverse, total]


@expansion("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed_layer_norm(
    add: Builder,
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    segments: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    total = _total(
        add,
        add("Gather", words, ids),
        add("Gather", places, position_ids or count_along(add, ids, 1)),
        segment_ids and add("Gather", segments, segment_ids),
    )
    if mask:
        lengths = add(
            "ReduceSum",
            add("Cast", add("Equal", mask, np.ones((), mask.dtype)), to=INT32),
            integers(1),
            keepdims=0,
        )
    else:
        lengths = add("ConstantOfShape", add("Shape", ids, end=1), value=np.zeros(1, INT32))
    return [add("LayerNormalization", total, scale, shift, epsilon=epsilon), lengths, total]


@expansion("com.microsoft.Trilu")
def triangle(add: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return add("Trilu", x, k, upper=upper)


@expansion(
    "com.microsoft.GridSample",
    choices={"mode": ("bilinear", "nearest", "bicubic"), "padding_mode": ("zeros", "border", "reflection")},
)
def grid_sample(
    add: Builder,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    return add(
        "GridSample",
        x,
        grid,
        mode=mode.removeprefix("bi"),
        padding_mode=padding_mode,
        align_corners=align_corners,
    )
