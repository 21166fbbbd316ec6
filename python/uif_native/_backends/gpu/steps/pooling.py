"""The step of kernels/pool.h."""

from __future__ import annotations

import math

from ...._spec.layer import Geometry
from ...._spec.steps import Step
from ...._spec.types import FLOAT32, is_8bit
from ...._spec.window import Window
from .. import convolution, launch
from ..arguments import Pooling, Problem, Strides
from ..array import DeviceArray
from ..device import Kernel
from ..launch import padded
from .arithmetic import apply
from .rows import by_rows
from .run import Run, channels_last
from .table import kind


def _is_plain(step: Step) -> bool:
    dtype = step.outputs[0].dtype
    return len(step.outputs) == 1 and (dtype == FLOAT32 or is_8bit(dtype))


def _strides(x: DeviceArray) -> Strides:
    return Strides(
        (0, 0), (x._steps[0], *padded(x._steps[2:], 3, 0)), x._steps[1], launch.type_index(x.dtype)
    )


def _padding(window: Window, x: DeviceArray, outputs: tuple[int, ...]) -> list[tuple[int, int]]:
    if not isinstance(window.padding, str):
        return list(window.padding)
    before = Geometry(1, 1, window=window).place(x.shape).padding_before
    axes = zip(before, x.shape[2:], outputs, window.strides, window.spans, strict=True)
    return [
        (first, max((count - 1) * step + span - size - first, 0)) for first, size, count, step, span in axes
    ]


@kind("pool", "window average count_padding ceil_mode column_major input result", when=_is_plain)
def pool(run: Run) -> DeviceArray:
    x, given, shape = run.input(0), run.parameters, run.shapes[0]
    rank, is_average, dtype = x.ndim - 2, bool(given.get("average")), run.stored_type()
    kernel, strides, dilations, padding = given.get("window") or Window()
    if not kernel and not is_average:  # It may have any number of axes.
        return by_rows(run, x, range(2, x.ndim), ["largest"], "total", dtype)
    if is_average and is_8bit(x.dtype):
        x = apply(run, "copy", [x], FLOAT32, encodings=[None, given["input"]])
    result = run.empty(shape, FLOAT32 if is_average and is_8bit(dtype) else dtype, channels_last(x.ndim))
    ones = (1,) * rank
    window = Window(kernel or x.shape[2:], strides or ones, dilations or ones, padding or ((0, 0),) * rank)
    before, after = zip(*_padding(window, x, shape[2:]), strict=True)
    sweep = [
        convolution.Sweep(slice(None), slice(None), *axis) for axis in zip(*window[1:3], before, strict=True)
    ]
    ends = [size + last for size, last in zip(x.shape[2:], after, strict=True)] * bool(
        given.get("count_padding")
    )
    launch.check_count("the number of results", result.size)
    run.gpu.launch(
        Kernel("pool", run.gpu.group_size),
        launch.ceil_div(result.size, run.gpu.group_size),
        Problem(0, shape[0] * math.prod(shape[2:]), shape[1], 0, 1, padded(shape[2:], 3, 1)),
        convolution.window_for(sweep, x.shape[2:], window.kernel, shape[2:], 1),
        Pooling(is_average, padded([min(end, 2**31 - 1) for end in ends], 3, 0)),
        *(argument for array in (result, x) for argument in (array._pointer(0), _strides(array))),
    )
    return result if result.dtype == dtype else apply(run, "copy", [result], encodings=[given["result"]])
