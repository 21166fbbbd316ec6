"""PyTorch: its eager calls, and the prepacked, fused MKL and oneDNN operators that its compiler uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..problems import ConvolutionProblem
from ..race import Array, Contestant, aligned, blank, channels_first, channels_last

torch.set_grad_enabled(False)


def matmul(a: Array, b: Array, *, allocate: bool) -> Iterator[Contestant]:
    call = partial(torch.mm, torch.from_numpy(a), torch.from_numpy(b))
    out = torch.from_numpy(blank((len(a), b.shape[1]), a.dtype))
    yield Contestant("torch", call if allocate else partial(call, out=out))


def linear(x: Array, weight: Array, threads: int) -> Iterator[Contestant]:
    yield from matmul(x, weight, allocate=False)
    rows, weights = torch.from_numpy(x), torch.from_numpy(aligned(weight.T))
    yield Contestant("torch linear", partial(torch.nn.functional.linear, rows, weights))
    if hasattr(torch.ops.mkl, "_mkl_linear"):
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weights, len(x))
        call = partial(torch.ops.mkl._mkl_linear.default, rows, packed, weights, None, len(x))
        yield Contestant("torch MKL packed", call)
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        packed = torch.ops.mkldnn._reorder_linear_weight(weights, len(x))
        call = partial(torch.ops.mkldnn._linear_pointwise.default, rows, packed, None, "none", [], "")
        yield Contestant("torch oneDNN packed", call)


def _operands(problem: ConvolutionProblem, *, last: bool) -> list[torch.Tensor]:
    x, weight = torch.from_numpy(channels_first(problem.x)), torch.from_numpy(problem.weight)
    if last:
        if x.ndim == 3:  # There is no channels-last format in 1-D, so make it an image of one row.
            x, weight = x.unsqueeze(2), weight.unsqueeze(2)
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        x, weight = x.to(memory_format=layout), weight.to(memory_format=layout)
    return [x, weight, torch.from_numpy(problem.bias)]


def _per_axis(problem: ConvolutionProblem, rank: int) -> tuple[list[int], list[int], list[int]]:
    shape, extra = problem.shape, rank - problem.shape.rank
    return [1] * extra + [shape.stride] * shape.rank, [0] * extra + [shape.padding] * shape.rank, [1] * rank


def eager(problem: ConvolutionProblem, *, last: bool) -> Callable[[], Any]:
    """`torch.nn.functional.conv2d` or its kin, without the activation."""
    operands = _operands(problem, last=last)
    rank = operands[0].ndim - 2
    function = getattr(torch.nn.functional, f"conv{rank}d")
    return partial(function, *operands, *_per_axis(problem, rank), problem.shape.groups)


def _with_relu(name: str, convolve: Callable[[], Any]) -> Contestant:
    return Contestant(name, lambda: convolve().relu_(), channels_last)


def convolution(problem: ConvolutionProblem, threads: int, *, any_layout: bool) -> Iterator[Contestant]:
    yield _with_relu("torch NCHW", eager(problem, last=False))
    if any_layout:
        yield _with_relu("torch NHWC", eager(problem, last=True))
    if any_layout and hasattr(torch.ops.mkldnn, "_convolution_pointwise"):
        x, weight, bias = _operands(problem, last=True)
        stride, padding, dilation = _per_axis(problem, x.ndim - 2)
        geometry = (padding, stride, dilation, problem.shape.groups)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        fused = torch.ops.mkldnn._convolution_pointwise.default
        yield Contestant(
            "torch packed", partial(fused, x, packed, bias, *geometry, "relu", [], ""), channels_last
        )
