"""ATen operators in terms of the graph's. Each function takes the ATen operator's own arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._graph.registry import Function
from ..._spec.types import Array
from .interpolation import INTERPOLATE

Add = Callable[..., str]  # add(op, *inputs, **attributes) adds a node and returns its output's name.


class NotTranslatable(Exception):
    """PyTorch keeps this node."""


class Value(str):
    """A tensor's name, with what is known of it while compiling."""

    example: torch.Tensor
    is_weight: bool

    def size(self, axis: int) -> int:
        size = self.example.shape[axis]
        _need(isinstance(size, int))
        return int(size)

    @property
    def rank(self) -> int:
        return int(self.example.ndim)


@dataclass(frozen=True)
class Translation:
    function: Callable[..., str | Sequence[str]]
    takes_sizes: bool  # Copes with sizes that are symbolic.


TRANSLATIONS: dict[Any, Translation] = {}


def _aten(*names: str, takes_sizes: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            packet, _, overload = name.partition(".")
            target = getattr(getattr(torch.ops.aten, packet), overload or "default")
            TRANSLATIONS[target] = Translation(function, takes_sizes)
        return function

    return register


def _need(condition: object) -> None:
    if not condition:
        raise NotTranslatable


def _operand(value: Value | float) -> str | Array:
    _need(not isinstance(value, complex))
    return value if isinstance(value, str) else np.array(value, np.float32)


def _each(values: Sequence[int], count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


def _scale_and_bias(weight: Value | None, bias: Value | None, shape: Any) -> tuple[str | Array, str | Array]:
    return weight or np.ones(shape, np.float32), bias or np.zeros(shape, np.float32)


def _register_plain(name: str, op: str) -> None:
    _aten(name)(lambda add, *inputs: add(op, *inputs))


for _name, _op in {
    **{"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "silu": "Swish", "mish": "Mish"},
    **{"hardswish": "HardSwish", "erf": "Erf", "exp": "Exp", "sqrt": "Sqrt", "_prelu_kernel": "PRelu"},
    **{"maximum": "Max", "minimum": "Min", "alias": "Identity", "detach": "Identity", "t": "Transpose"},
}.items():
    _register_plain(_name, _op)


def _register_arithmetic(name: str) -> None:
    @_aten(f"{name}.Tensor", f"{name}.Scalar")
    def translate(add: Add, x: Value, y: Value | float, alpha: float = 1) -> str:
        _need(alpha == 1)
        return add(name.capitalize(), _operand(x), _operand(y))


for _name in ("add", "sub", "mul", "div"):
    _register_arithmetic(_name)

_aten("clone")(lambda add, x, memory_format=None: add("Identity", x))
_aten("rsqrt")(lambda add, x: add("Div", _operand(1), add("Sqrt", x)))
_aten("hardsigmoid")(lambda add, x: add("HardSigmoid", x, alpha=1 / 6))
_aten("leaky_relu")(lambda add, x, negative_slope=0.01: add("LeakyRelu", x, alpha=float(negative_slope)))
_aten("gelu")(lambda add, x, approximate="none": add("Gelu", x, approximate=approximate))
_aten("_softmax")(lambda add, x, dim, half_to_float: add("Softmax", x, axis=dim))
_aten("_log_softmax")(lambda add, x, dim, half_to_float: add("LogSoftmax", x, axis=dim))
_aten("permute")(lambda add, x, dims: add("Transpose", x, perm=[axis % x.rank for axis in dims]))
_aten("unsqueeze")(lambda add, x, dim: add("Unsqueeze", x, axes=[dim]))
_aten("squeeze.dim")(lambda add, x, dim: add("Squeeze", x, axes=[dim]) if x.size(dim) == 1 else x)
_aten("cat")(lambda add, tensors, dim=0: add("Concat", *tensors, axis=dim))


@_aten("clamp")
def clamp(add: Add, x: Value, min: float | None = None, max: float | None = None) -> str:
    return add(
        "Clip", x, _operand(-math.inf if min is None else min), _operand(math.inf if max is None else max)
    )


_aten("hardtanh")(lambda add, x, min_val=-1, max_val=1: clamp(add, x, min_val, max_val))


@_aten("elu")
def elu(add: Add, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    _need(scale == input_scale == 1)
    return add("Elu", x, alpha=float(alpha))


@_aten("convolution")
def convolution(
    add: Add,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> str:
    _need(weight.is_weight and (bias is None or bias.is_weight) and x.rank == weight.rank)
    axes = weight.rank - 2
    window = {
        "strides": _each(stride, axes),
        "dilations": _each(dilation, axes),
        "pads": _each(padding, axes) * 2,
    }
    if transposed:
        window["output_padding"] = _each(output_padding, axes)
    return add("ConvTranspose" if transposed else "Conv", x, weight, bias or "", group=groups, **window)


@_aten("mm")
def mm(add: Add, x: Value, weight: Value) -> str:
    _need(weight.is_weight)
    return add("Gemm", x, weight)


@_aten("addmm")
def addmm(add: Add, bias: Value, x: Value, weight: Value, beta: float = 1, alpha: float = 1) -> str:
    _need(weight.is_weight)
    return add("Gemm", x, weight, bias, alpha=alpha, beta=beta)


@_aten("_native_batch_norm_legit_no_training")
def batch_norm(
    add: Add,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    momentum: float,
    eps: float,
) -> list[str]:
    return [
        add("BatchNormalization", x, *_scale_and_bias(weight, bias, mean.size(0)), mean, var, epsilon=eps)
    ]


@_aten("_native_batch_norm_legit.no_stats")
def instance_norm(
    add: Add, x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: float, eps: float
) -> list[str]:
    """PyTorch writes instance normalisation as batch normalisation of a batch of one."""
    _need(training and x.size(0) == 1)
    return [add("InstanceNormalization", x, *_scale_and_bias(weight, bias, x.size(1)), epsilon=eps)]


@_aten("native_group_norm", takes_sizes=True)
def group_norm(add: Add, x: Value, weight: Value | None, bias: Value | None, *sizes: Any) -> list[str]:
    *_, groups, eps = sizes
    _need(isinstance(groups, int) and isinstance(eps, float))
    return [
        add(
            "GroupNormalization", x, *_scale_and_bias(weight, bias, x.size(1)), num_groups=groups, epsilon=eps
        )
    ]


@_aten("native_layer_norm")
def layer_norm(
    add: Add, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> list[str]:
    return [
        add("LayerNormalization", x, *_scale_and_bias(weight, bias, shape), axis=-len(shape), epsilon=eps)
    ]


def _pool_window(
    x: Value, axes: int, kernel: Any, stride: Any, padding: Any, ceil_mode: bool
) -> dict[str, Any]:
    _need(x.rank == axes + 2)
    return {
        "kernel_shape": _each(kernel, axes),
        "strides": _each(stride or kernel, axes),
        "pads": _each(padding, axes) * 2,
        "ceil_mode": ceil_mode,
    }


def _register_pools(axes: int) -> None:
    @_aten(f"max_pool{axes}d_with_indices")
    def max_pool(
        add: Add,
        x: Value,
        kernel: Any,
        stride: Any = (),
        padding: Any = (0,),
        dilation: Any = (1,),
        ceil: bool = False,
    ) -> list[str]:
        window = _pool_window(x, axes, kernel, stride, padding, ceil)
        return [add("MaxPool", x, dilations=_each(dilation, axes), **window)]

    @_aten(f"avg_pool{axes}d")
    def average_pool(
        add: Add,
        x: Value,
        kernel: Any,
        stride: Any = (),
        padding: Any = (0,),
        ceil: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> str:
        _need(divisor_override is None)
        window = _pool_window(x, axes, kernel, stride, padding, ceil)
        return add("AveragePool", x, count_include_pad=count_include_pad, **window)

    @_aten(f"_adaptive_avg_pool{axes}d")
    def adaptive_pool(add: Add, x: Value, size: Sequence[int]) -> str:
        steps = [divmod(x.size(axis - axes), new) for axis, new in enumerate(size)]
        _need(not any(left_over for _, left_over in steps))
        return average_pool(add, x, [step for step, _ in steps])


_register_pools(2)
_register_pools(3)


@_aten("mean.dim")
def mean(add: Add, x: Value, dim: Sequence[int] | None, keepdim: bool = False, dtype: Any = None) -> str:
    return add("ReduceMean", x, axes=dim or None, keepdims=keepdim)


@_aten("view", "_unsafe_view", takes_sizes=True)
def view(add: Add, x: Value, size: Sequence[Any]) -> str:
    shape = [length if isinstance(length, int) else -1 for length in size]
    _need(shape.count(-1) <= 1)
    return add("Reshape", x, np.array(shape, np.int64))


@_aten("as_strided", takes_sizes=True)
def restride(add: Add, x: Value, size: Sequence[Any], stride: Sequence[Any], offset: Any = None) -> str:
    """Only as adaptive pooling uses it: to change the strides of axes of size one."""
    _need(offset is None and len(size) == x.rank)
    for old, new, old_step, new_step in zip(x.example.shape, size, x.example.stride(), stride, strict=True):
        _need(str(old) == str(new) and (str(new) == "1" or str(old_step) == str(new_step)))
    return x


@_aten("transpose.int")
def swap_axes(add: Add, x: Value, first: int, second: int) -> str:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return add("Transpose", x, perm=order)


@_aten("repeat")
def repeat(add: Add, x: Value, repeats: Sequence[int]) -> str:
    _need(len(repeats) == x.rank)
    return add("Tile", x, np.array(repeats, np.int64))


@_aten("slice.Tensor")
def take_slice(
    add: Add, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> str:
    return add(
        "Slice", x, starts=[start or 0], ends=[2**62 if end is None else end], axes=[dim], steps=[step]
    )


@_aten("split.Tensor", "split_with_sizes")
def split(add: Add, x: Value, sizes: int | Sequence[int], dim: int = 0) -> list[str]:
    lengths = [sizes] * -(-x.size(dim) // sizes) if isinstance(sizes, int) else sizes
    return [
        take_slice(add, x, dim, sum(lengths[:part]), sum(lengths[: part + 1])) for part in range(len(lengths))
    ]


@_aten("constant_pad_nd")
def pad(add: Add, x: Value, widths: Sequence[int], value: float = 0, mode: str = "constant") -> str:
    axes = [x.rank - 1 - index for index in range(len(widths) // 2)]
    return add("Pad", x, pads=[*widths[::2], *widths[1::2]], axes=axes, value=value, mode=mode)


for _axes in (1, 2, 3):
    _aten(f"reflection_pad{_axes}d")(lambda add, x, widths: pad(add, x, widths, mode="reflect"))
    _aten(f"replication_pad{_axes}d")(lambda add, x, widths: pad(add, x, widths, mode="edge"))


def interpolate(
    add: Add,
    x: Value,
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
    mode: str,
    corners: bool | None,
) -> str:
    _need(all(float(scale).is_integer() for scale in scales or ()))
    options = {"sizes": size, "scales": scales, "axes": list(range(2, x.rank))}
    if mode == "nearest":
        # With other ratios, PyTorch's own rounding decides which cell is taken.
        _need(scales or all(new % x.size(axis + 2) == 0 for axis, new in enumerate(size or ())))
        return add("Resize", x, coordinate_transformation_mode="asymmetric", nearest_mode="floor", **options)
    _need(mode in ("linear", "bilinear", "trilinear", "bicubic"))
    coordinates = "align_corners" if corners else "half_pixel"
    kind = "cubic" if mode == "bicubic" else "linear"
    return add("Resize", x, mode=kind, coordinate_transformation_mode=coordinates, **options)


TRANSLATIONS[INTERPOLATE] = Translation(interpolate, takes_sizes=False)
