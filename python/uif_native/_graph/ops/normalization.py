"""Normalisations and softmax."""

from __future__ import annotations

import math

import numpy as np

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..epilogue import NO_ACTIVATION, Activation
from ..registry import Expander, expansion, operator
from ..tensor import Tensor, inverse, normalize_axis
from .arithmetic import activate, binary, elementwise, power, require_float32, scalar
from .pooling import average_pool
from .reductions import mean
from .shapes import along_axis

_FLOAT32_STATISTICS = {"stash_type": (1,)}


@expansion("BatchNormalization", choices={"training_mode": (0,), "spatial": (1,)})
def batch_norm(
    add: Expander,
    x: str,
    scale: str,
    bias: str,
    mean: str,
    variance: str,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # Concerns only training.
    training_mode: int = 0,
    spatial: int = 1,
) -> str:
    factor = add("Div", scale, add("Sqrt", add("Add", variance, np.array(epsilon, np.float32))))
    return add("Affine", x, factor, add("Sub", bias, add("Mul", mean, factor)))


@operator("Affine")
def affine(
    b: Builder, x: Tensor, scale: Tensor, shift: Tensor, *, activation: Activation = NO_ACTIVATION
) -> Tensor:
    """A scale and a shift for each channel."""
    require_float32(x, scale, shift)
    out = b.output(x.shape, x.dtype, x.order)
    operands = [along_axis(b, values, x, axis=1).broadcast(x.shape) for values in (scale, shift)]
    b.emit(kernels.affine, x, *operands, out, activation, out=out, may_overwrite=(x,))
    return out


@operator("GroupNormalization", choices=_FLOAT32_STATISTICS)
def group_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    activation: Activation = NO_ACTIVATION,
) -> Tensor:
    require_float32(x, scale, bias)
    batch, channels = x.shape[:2]
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"num_groups={num_groups} does not divide {channels} channels")

    def per_channel(values: Tensor) -> Tensor:
        if values.size == num_groups:  # Opset 18 has one value a group.
            values = b.reshape(values, (num_groups, 1)).broadcast((num_groups, channels // num_groups))
        return b.contiguous(values, (channels,))

    rows = (batch, channels, math.prod(x.shape[2:]))
    source = b.channels_last(b.reshape(x, rows))
    out = b.output(x.shape, x.dtype)
    result = b.reshape(out, rows).channels_last()
    b.emit(
        kernels.group_norm,
        source,
        per_channel(scale),
        per_channel(bias),
        result,
        num_groups,
        epsilon,
        activation,
    )
    return out


@operator("InstanceNormalization")
def instance_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 1e-5,
    activation: Activation = NO_ACTIVATION,
) -> Tensor:
    return group_norm(b, x, scale, bias, num_groups=x.shape[1], epsilon=epsilon, activation=activation)


@operator("LayerNormalization", choices=_FLOAT32_STATISTICS, outputs=3)
def layer_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    bias = bias or scalar(0)
    require_float32(x, scale, bias)
    axis = normalize_axis(axis, x.rank)
    rows, length = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    one_row = (1,) * axis + x.shape[axis:]
    by_row = any(np.broadcast_shapes(values.shape, one_row) != one_row for values in (scale, bias))
    fused = (scalar(1), scalar(0)) if by_row else (scale, bias)
    operands = [b.contiguous(values.broadcast(one_row), (length,)) for values in fused]
    out = b.empty((rows, length), x.dtype)
    b.emit(kernels.layer_norm, b.contiguous(x, out.shape), *operands, out, epsilon)
    result = b.reshape(out, x.shape)
    if by_row:
        result = binary(b, "add", binary(b, "mul", result, scale), bias)
    if len(b.node.outputs) == 1:
        return [result]
    axes = tuple(range(axis, x.rank))
    centre = mean(b, x, axes)
    deviation = binary(b, "sub", x, centre)
    variance = mean(b, binary(b, "mul", deviation, deviation), axes)
    return [result, centre, elementwise(b, lambda values: 1 / np.sqrt(values + epsilon), variance)]


@operator("LRN")
def local_response_norm(
    b: Builder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    # With the channels as the one spatial axis, the neighbourhood's mean is an average pool.
    squares = b.reshape(binary(b, "mul", x, x), (*x.shape[:2], math.prod(x.shape[2:]))).transposed((0, 2, 1))
    means = average_pool(
        b, squares, kernel_shape=[size], pads=[(size - 1) // 2, size // 2], count_include_pad=1
    )
    energy = b.reshape(means.transposed((0, 2, 1)), x.shape)
    base = affine(b, energy, scalar(alpha), scalar(bias))
    if beta != 0.75:
        return binary(b, "div", x, power(b, base, scalar(beta)))
    root = activate(b, base, activation=Activation("sqrt"))  # The usual power is two square roots.
    return binary(b, "div", x, binary(b, "mul", root, activate(b, root, activation=Activation("sqrt"))))


def _register_softmax(name: str, log: bool) -> None:
    @operator(name)
    def softmax(b: Builder, x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
        """`flatten` is the rule before opset 13: all the axes from `axis` on count as one."""
        require_float32(x)
        order = tuple(range(x.rank)) if flatten else x.order
        stored = x.transposed(order)
        first = order.index(normalize_axis(axis, x.rank))
        last = x.rank if flatten else first + 1
        sizes = [
            math.prod(part) for part in (stored.shape[:first], stored.shape[first:last], stored.shape[last:])
        ]
        out = b.empty(sizes, x.dtype)
        b.emit(kernels.softmax, b.contiguous(stored, sizes), out, log)
        return b.reshape(out, stored.shape).transposed(inverse(order))


_register_softmax("Softmax", log=False)
_register_softmax("LogSoftmax", log=True)
