"""Normalisations and softmax."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._spec.types import FLOAT32, FLOAT64, INT64, DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, axis_index
from .arithmetic import as_type, number_like, rounded

# By `stash_type`. float16 and bfloat16 are held in float32.
_STATISTICS: dict[int, DType] = {1: FLOAT32, 10: FLOAT32, 11: FLOAT64, 16: FLOAT32}
_STASHED = {"stash_type": tuple(_STATISTICS)}


def _moments(add: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, each element's gap from it, and the variance. A second pass mends the mean's rounding."""

    def mean_of(values: Value) -> Value:
        return add("ReduceMean", values, np.array(axes, INT64))

    rough = mean_of(x)
    rough_gaps = add("Sub", x, rough)
    rest = mean_of(rough_gaps)
    gaps = add("Sub", rough_gaps, rest)
    return add("Add", rough, rest), gaps, mean_of(add("Mul", gaps, gaps))


@expansion("BatchNormalization", outputs=None)
def batch_norm(
    add: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int | None = None,
    spatial: int = 1,
    outputs: int = 1,
) -> list[Value]:
    """Before opset 14, further outputs ask for training. The last two are the batch's own moments."""
    if outputs > (1 if training_mode == 0 else 5):
        raise ValueError(f"it has {outputs} outputs, but gives one, or up to five in training")

    def normalized(values: Value, centre: Value | None, spread: Value) -> Value:
        deviation = add("Sqrt", add("Add", as_type(add, spread, x.dtype), number_like(x, epsilon)))
        factor, shift = add("Div", as_type(add, scale, x.dtype), deviation), as_type(add, bias, x.dtype)
        if centre is not None:
            shift = add("Sub", shift, add("Mul", as_type(add, centre, x.dtype), factor))
        return (
            add("Affine", values, factor, shift) if spatial else add("Add", add("Mul", values, factor), shift)
        )

    def running(old: Value, new: Value) -> Value:
        kept = number_like(old, momentum)
        return add("Add", add("Mul", old, kept), add("Mul", new, number_like(old, 1 - momentum)))

    if not training_mode and outputs == 1:
        return [normalized(x, mean, variance)]
    is_vector = x.shape is not None and len(x.shape) == 1
    rows = add("Reshape", x, np.array([-1, 1, 1] if is_vector else [0, 0, -1], INT64)) if spatial else x
    centre, gaps, spread = _moments(add, rows, [0, 2] if spatial else [0])
    centre, spread = (add("Reshape", each, add("Shape", mean)) for each in (centre, spread))
    result = add("Reshape", normalized(gaps, None, spread), add("Shape", x), allowzero=1)
    centre, spread = as_type(add, centre, mean.dtype), as_type(add, spread, variance.dtype)
    return [result, running(mean, centre), running(variance, spread), centre, spread][:outputs]


@operator("Affine", internal=True)
def affine(x: Value, scale: Value, shift: Value) -> Work:
    """A scale and a shift for each channel."""
    return Work("affine", x.dtype, x.shape)


@operator("GroupNormalization", choices=_STASHED)
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Work:
    parameters = {"groups": num_groups, "epsilon": rounded(epsilon), "statistics": _STATISTICS[stash_type]}
    return Work("group_norm", x.dtype, x.shape, parameters)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Work:
    return Work("group_norm", x.dtype, x.shape, {"epsilon": rounded(epsilon)})


@operator("LayerNormalization", choices=_STASHED, outputs=3)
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

    dtype = _STATISTICS[stash_type]
    parameters = {"axis": axis, "epsilon": rounded(epsilon), "statistics": dtype}
    return Work("layer_norm", x.dtype, x.shape, parameters, further=[(dtype, statistics)] * 2)


@expansion("MeanVarianceNormalization")
def standardize(add: Builder, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    _, gaps, variance = _moments(add, x, axes)
    return add("Div", gaps, add("Add", add("Sqrt", variance), number_like(x, epsilon)))


@expansion("LpNormalization", choices={"p": (1, 2)})
def to_unit_norm(add: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """A vector whose norm is zero gives zeros."""
    norm = add(f"ReduceL{p}", x, np.array([axis], INT64))
    return add("Div", x, add("Where", add("Equal", norm, number_like(x, 0)), number_like(x, np.inf), norm))


@expansion("LRN")
def local_response_norm(
    add: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    # With the channels as the one spatial axis, the neighbourhood's mean is an average pool.
    squares = add("Transpose", add("Reshape", add("Mul", x, x), np.array([0, 0, -1], INT64)), perm=[0, 2, 1])
    window = {"kernel_shape": [size], "pads": [(size - 1) // 2, size // 2], "count_include_pad": 1}
    means = add("Transpose", add("AveragePool", squares, **window), perm=[0, 2, 1])
    energy = add("Reshape", means, add("Shape", x), allowzero=1)
    base = add("Add", add("Mul", energy, number_like(x, alpha)), number_like(x, bias))
    if beta != 0.75:
        return add("Div", x, add("Pow", base, number_like(x, beta)))
    root = add("Sqrt", base)  # The usual power is two square roots.
    return add("Div", x, add("Mul", root, add("Sqrt", root)))


@operator("Softmax")
def softmax(x: Value, *, axis: int = -1) -> Work:
    return Work("softmax", x.dtype, x.shape, {"axis": axis})


@operator("LogSoftmax")
def log_softmax(x: Value, *, axis: int = -1) -> Work:
    return Work("softmax", x.dtype, x.shape, {"axis": axis, "log": True})
