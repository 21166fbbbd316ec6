"""Convolution on a GPU: implicit GEMM, depthwise, and transposed convolution as several of those."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._spec.layer import Geometry, Placement
from ..._spec.types import Shape
from . import launch
from .arguments import Window
from .array import DeviceArray
from .device import Gpu
from .launch import Operand, padded
from .operation import Operation
from .weights import readable


class Sweep(NamedTuple):
    """An ordinary convolution along one axis, of some of the taps, into some of the outputs."""

    outputs: slice
    taps: slice
    stride: int
    dilation: int
    padding: int


def describe(gpu: Gpu, groups: int, in_channels: int) -> tuple[str, str]:
    """The algorithm that `convolve` takes, and why."""
    where = f"{gpu.name} ({gpu.properties.architecture})"
    if _is_depthwise(groups, in_channels):
        return "depthwise", f"each filter reads one channel, which leaves no work for matrix cores on {where}"
    return "implicit_gemm", f"the one algorithm for filters that read several channels on {where}"


def _is_depthwise(groups: int, in_channels: int) -> bool:
    return groups == in_channels > 1


def _phases(stride: int, dilation: int, padding: int, outputs: int, taps: int) -> Iterator[Sweep]:
    """Splits one axis of a transposed convolution so that no inserted zero is multiplied.

    Output `phase + stride * j` takes tap t from input `j + (phase + padding - t * dilation) / stride`,
    where that divides. Such taps are evenly spaced, and walk the input backwards.
    """
    common = math.gcd(stride, dilation)
    for phase in range(min(stride, outputs)):
        first = next((t for t in range(taps) if (phase + padding - t * dilation) % stride == 0), taps)
        start = (phase + padding - first * dilation) // stride
        yield Sweep(
            slice(phase, None, stride), slice(first, None, stride // common), 1, -dilation // common, -start
        )


def convolve(operation: Operation, geometry: Geometry, placement: Placement, channels_last: bool) -> None:
    """The shapes have been checked, and the result is not empty."""
    kernel, stride, dilation, _ = geometry.window
    groups, transposed = geometry.groups, geometry.transposed
    size, padding = placement.image, placement.padding_before
    spatial = range(3, 3 + len(size))

    def by_group(array: DeviceArray) -> DeviceArray:
        """As (group, image, *position, channel)."""
        if array.ndim == len(size) + 1:
            array = array[None]
        if channels_last:
            array = array.transpose(0, -1, *range(1, array.ndim - 1))
        return array._split(1, groups).transpose(1, 0, *spatial, 2)

    # As (group, filter, *tap, channel).
    filters = operation.weights._split(0, groups).transpose(0, 1 + transposed, *spatial, 2 - transposed)
    if transposed:
        sweeps = [list(_phases(*axis)) for axis in zip(stride, dilation, padding, size, kernel, strict=True)]
    else:
        sweeps = [
            [Sweep(slice(None), slice(None), *axis)] for axis in zip(stride, dilation, padding, strict=True)
        ]
    source, result = by_group(operation.x), by_group(operation.result)
    residual = None if operation.residual is None else by_group(operation.residual)
    for sweep in itertools.product(*sweeps):
        outputs = (..., *(axis.outputs for axis in sweep), slice(None))
        taps = filters[(..., *(axis.taps for axis in sweep), slice(None))]
        _run(operation, sweep, source, taps, result[outputs], None if residual is None else residual[outputs])


def window_for(sweep: Sequence[Sweep], inputs: Shape, kernel: Shape, outputs: Shape, channels: int) -> Window:
    for axis, size, taps, count in zip(sweep, inputs, kernel, outputs, strict=True):
        reach = (count - 1) * axis.stride + (taps - 1) * abs(axis.dilation) + abs(axis.padding)
        launch.check_count("the padded length of an input axis", max(size, reach))
    return Window(
        padded(inputs, 3, 1),
        padded([max(taps, 1) for taps in kernel], 3, 1),  # kernels divide by these, even when the depth is 0
        padded([axis.stride for axis in sweep], 3, 1),
        padded([axis.dilation for axis in sweep], 3, 1),
        padded([axis.padding for axis in sweep], 3, 0),
        max(channels, 1),
    )


def _run(
    operation: Operation,
    sweep: Sequence[Sweep],
    x: DeviceArray,
    filters: DeviceArray,
    result: DeviceArray,
    residual: DeviceArray | None,
) -> None:
    groups, *positions, per_group = result.shape
    launch.check_count("the number of output channels", groups * per_group)
    # Kernels see a batch axis and a column axis. One is the group, and the other the channel within it.
    finish, channels = operation.epilogue[-1], x.shape[-1]
    if _is_depthwise(groups, groups * channels):
        family, batch, columns, batch_axis, column_axis = "depthwise", per_group, groups, -1, 0
        finish.batch_step, finish.column_step = 1, per_group
        x = x._broadcast((*x.shape[:-1], per_group))
    else:
        family, batch, columns, batch_axis, column_axis = "conv", groups, per_group, 0, -1
        finish.batch_step, finish.column_step = per_group, 1

    def image(array: DeviceArray | None) -> Operand:
        steps = (result if array is None else array)._steps
        return Operand(array, (steps[1], *padded(steps[2:-1], 3, 0)), steps[column_axis])

    filters, depth_step = readable(filters, -column_axis, 2)
    filter_steps = filters._steps[:2]
    weights = Operand(filters, [filter_steps[column_axis]], depth_step)
    all_steps = (x._steps, filter_steps, result._steps, (result if residual is None else residual)._steps)
    launch.multiply(
        operation.gpu,
        operation.product(family, batch, math.prod(positions), columns, math.prod(filters.shape[2:])),
        [launch.Axis(batch, tuple(steps[batch_axis] for steps in all_steps))],
        (positions[0], *padded(positions[1:], 3, 1)),
        (image(x), weights, image(result), image(residual)),
        operation.epilogue,
        window_for(sweep, x.shape[2:-1], filters.shape[2:-1], result.shape[2:-1], channels),
    )
