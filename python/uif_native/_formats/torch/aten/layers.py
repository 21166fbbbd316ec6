"""Convolutions and matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..draft import Draft, Value, need
from .table import aten, each

_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


@aten("convolution")
def convolution(
    add: Draft,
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
    need(weight.is_weight and (bias is None or bias.is_weight) and x.rank == weight.rank)
    axes = weight.rank - 2
    window = {
        "strides": each(stride, axes),
        "dilations": each(dilation, axes),
        "pads": each(padding, axes) * 2,
    }
    if transposed:
        window["output_padding"] = each(output_padding, axes)
    return add("ConvTranspose" if transposed else "Conv", x, weight, bias, group=groups, **window)


@aten("addmm", "baddbmm")
def addmm(add: Draft, bias: Value | None, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> str:
    """PyTorch flattens a linear layer's input, and the views would keep what follows out of its epilogue."""
    need(alpha != 0)  # Then not even NaN is read.
    whole, leading = add.unflattened.get(x, (x, ()))
    is_viewed = all(user.target in _VIEWS for user in add.node.users)
    is_linear = leading and is_viewed and (bias is None or bias.rank == 1)
    result = add("MatMul", whole if is_linear else x, y)
    if alpha != 1:
        result = add("Mul", result, add.cast(alpha))
    if bias is not None and beta != 0:
        result = add("Add", result, bias if beta == 1 else add("Mul", bias, add.cast(beta)))
    if not is_linear:
        return result
    flat = add("Flatten", result, axis=len(leading))
    add.unflattened[flat] = result, leading
    return flat


aten("mv")(lambda add, x, y: add("MatMul", x, y))
aten("mm", "bmm")(lambda add, x, y: addmm(add, None, x, y))
