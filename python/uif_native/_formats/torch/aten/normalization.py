"""Normalisations, softmax and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._spec.types import BOOL, FLOAT32, INT32
from ..draft import Draft, Operand, Value, need, type_of
from .table import aten


def _by_channel(add: Draft, values: Value) -> str:
    """PyTorch takes any shape that has the right number of elements."""
    return values if values.rank == 1 else add("Reshape", values, add.vector([-1]))


def _scale_and_bias(add: Draft, x: Value, weight: Value | None, bias: Value | None) -> list[Operand]:
    return [
        _by_channel(add, given) if given else np.full(x.size(1), default, FLOAT32)
        for given, default in ((weight, 1), (bias, 0))
    ]


@aten("_native_batch_norm_legit_no_training")
def batch_norm(
    add: Draft,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    momentum: float,
    eps: float,
) -> list[str]:
    statistics = _by_channel(add, mean), _by_channel(add, var)
    return [add("BatchNormalization", x, *_scale_and_bias(add, x, weight, bias), *statistics, epsilon=eps)]


@aten("_native_batch_norm_legit.no_stats")
def instance_norm(
    add: Draft,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[str]:
    """PyTorch writes instance normalisation as batch normalisation of a batch of one."""
    need(training and x.size(0) == 1)
    return [add("InstanceNormalization", x, *_scale_and_bias(add, x, weight, bias), epsilon=eps)]


@aten("native_group_norm", takes_sizes=True)
def group_norm(add: Draft, x: Value, weight: Value | None, bias: Value | None, *sizes: Any) -> list[str]:
    *_, groups, eps = sizes
    need(isinstance(groups, int) and isinstance(eps, float))
    affine = _scale_and_bias(add, x, weight, bias)
    return [add("GroupNormalization", x, *affine, num_groups=groups, epsilon=eps)]


@aten("native_layer_norm", takes_sizes=True)
def layer_norm(
    add: Draft, x: Value, shape: Sequence[Value | int], weight: Value | None, bias: Value | None, eps: float
) -> list[str]:
    need(isinstance(eps, float))
    scale = weight or add("Expand", np.ones((), FLOAT32), add.vector(shape))
    return [add("LayerNormalization", x, scale, bias, axis=-len(shape), epsilon=eps)]


aten("_softmax")(lambda add, x, dim, half_to_float: add("Softmax", x, axis=dim))
aten("_log_softmax")(lambda add, x, dim, half_to_float: add("LogSoftmax", x, axis=dim))


@aten("_safe_softmax")
def safe_softmax(add: Draft, x: Value, dim: int, dtype: Any = None) -> str:
    """A row that is wholly masked gives zeros."""
    is_masked = add("Equal", add("ReduceMax", x, axes=[dim]), add.cast(-math.inf))
    return add("Where", is_masked, add.cast(0), add("Softmax", x, axis=dim))


def _register_reduction(op: str, *names: str) -> None:
    @aten(*names, any_tensor=True)
    def reduce(add: Draft, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
        need(x.rank and type_of(add.result) != BOOL)
        return add(op, add.cast(x), axes=dim or None, keepdims=keepdim)


_register_reduction("ReduceMean", "mean.dim", "mean")
_register_reduction("ReduceSum", "sum.dim_IntList", "sum")
_register_reduction("ReduceMax", "amax")
_register_reduction("ReduceMin", "amin")


def _register_quantifier(op: str, name: str) -> None:
    @aten(name, f"{name}.dim", any_tensor=True)
    def reduce(add: Draft, x: Value, dim: int | None = None, keepdim: bool = False) -> str:
        need(x.rank)
        flags = add("Cast", add.cast(x, BOOL), to=INT32)
        return add("Cast", add(op, flags, axes=None if dim is None else [dim], keepdims=keepdim), to=BOOL)


_register_quantifier("ReduceMax", "any")
_register_quantifier("ReduceMin", "all")


@aten("var.correction")
def variance(
    add: Draft, x: Value, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> str:
    axes, correction = dim or list(range(x.rank)), 1 if correction is None else correction
    deviations = add("Sub", x, add("ReduceMean", x, axes=axes))
    biased = add("ReduceMean", add("Mul", deviations, deviations), axes=axes, keepdims=keepdim)
    if not correction:
        return biased
    count = math.prod(map(x.size, axes))
    need(count > correction)
    return add("Mul", biased, add.cast(count / (count - correction)))


@aten("linalg_vector_norm")
def norm(
    add: Draft, x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> str:
    need(ord in (1, 2))
    return add(f"ReduceL{ord:g}", x, axes=dim or None, keepdims=keepdim)


@aten("cumsum", any_tensor=True)
def running_sum(add: Draft, x: Value, dim: int, dtype: Any = None) -> str:
    """Of integers only: PyTorch keeps a running sum of floats in float64."""
    need(x.rank and type_of(add.result).kind == "i")
    return add("CumSum", add.cast(x), np.array(dim, INT32))
