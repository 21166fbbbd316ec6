"""The steps of kernels/rows.h: reductions, softmax and normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._spec.activation import NO_ACTIVATION
from ...._spec.steps import Step
from ...._spec.types import FLOAT32, DType
from .. import launch
from ..arguments import Rows
from ..array import DeviceArray
from .arithmetic import apply, by_channel
from .run import Run, order_of
from .table import is_float32, kind
from .views import reshaped

_PASSES = ("sums", "squares", "magnitudes", "powers", "peaks", "lesser powers", "largest", "smallest")
_ENDINGS = ("total", "mean", "softmax", "softmax of some", "softmax of numbers", "log softmax", "normal")
# What a first mean leaves has a mean too, which matters where the spread is tiny beside it.
_VARIANCE = ("sums", "sums", "squares")
# The pass of each, and the function of its total.
_REDUCTIONS = {
    "mean": ("sums", ""),
    "sum": ("sums", ""),
    "max": ("largest", ""),
    "min": ("smallest", ""),
    "l1": ("magnitudes", ""),
    "l2": ("squares", "sqrt"),
    "sum_of_squares": ("squares", ""),
    "log_sum": ("sums", "log"),
}
_TERMS_EACH = 8  # A row gets a work-item for about so many of its elements.
_LANES = 16  # So many neighbouring work-items should read neighbouring elements.


def by_rows(
    run: Run,
    x: DeviceArray,
    axes: Sequence[int],
    passes: Sequence[str],
    ending: str,
    dtype: DType,
    factors: Sequence[DeviceArray | None] = (None, None),
    epsilon: float = 0,
) -> DeviceArray:
    """A row is all that lies along `axes`, which a total keeps with size 1. `factors` scale and shift."""
    is_total = ending in ("total", "mean")
    shape = tuple(1 if is_total and axis in axes else size for axis, size in enumerate(x.shape))
    inner, outer = ([axis for axis in order_of(x) if (axis in axes) == side] for side in (True, False))
    operands = [None if each is None else each._broadcast(x.shape) for each in (x, *factors)]

    def walked(result: DeviceArray, which: list[int]) -> list[launch.Axis]:
        arrays = (result._broadcast(x.shape), *operands)
        steps = [(0,) * x.ndim if array is None else array._steps for array in arrays]
        return [launch.Axis(x.shape[axis], tuple(each[axis] for each in steps)) for axis in which]

    result = run.empty(shape, dtype, order_of(x))
    if len(launch.merge(walked(result, inner))) > 1:  # The kernel has one stride for a row.
        operands = [None if each is None else run.copy(each, outer + inner) for each in operands]
        result = DeviceArray._empty(run.gpu, shape, dtype, outer + inner)
    length = math.prod(x.shape[axis] for axis in axes)
    launch.check_count("the length of a row", length)
    steps = next((axis.steps for axis in launch.merge(walked(result, inner))), (0, 0, 0, 0))
    is_across = abs(steps[1]) > 1
    most = max(run.gpu.group_size // _LANES, 1) if is_across else run.gpu.group_size
    team = min(1 << max((length // _TERMS_EACH).bit_length() - 1, 0), most)
    numbers = tuple(map(_PASSES.index, passes))
    options = Rows(steps, length, team, is_across, len(passes), numbers, _ENDINGS.index(ending), epsilon)
    launch.walk("by_rows", walked(result, outer), [result, *operands], options, team)
    run.algorithm = "rows"
    return result


@kind(
    "reduce",
    "reduction first_axis keeps_axes",
    when=lambda step: is_float32(step) and step.parameters["reduction"] in _REDUCTIONS,
    sizes=[1],
)
def reduce(run: Run) -> DeviceArray:
    x, name, first = run.input(0), run.parameters["reduction"], run.parameters.get("first_axis")
    axes = {axis % x.ndim for axis in run.integers(1)} or range(x.ndim if first is None else first, x.ndim)
    term, function = _REDUCTIONS[name]
    dtype = run.stored_type() if name in ("mean", "max", "min") else FLOAT32
    total = by_rows(run, x, list(axes), [term], "mean" if name == "mean" else "total", dtype)
    return reshaped(run, apply(run, function, [total], dtype) if function else total, run.shapes[0])


@kind("softmax", "axis log", when=is_float32)
def softmax(run: Run) -> DeviceArray:
    x, is_log = run.input(0), run.parameters.get("log")
    passes = ["largest", "peaks", "lesser powers"] if is_log else ["largest", "powers"]
    axes, ending = [run.parameters["axis"] % x.ndim], "log softmax" if is_log else "softmax"
    return by_rows(run, x, axes, passes, ending, run.stored_type())


def _has_float32_statistics(step: Step) -> bool:
    statistics = step.parameters.get("statistics")
    return is_float32(step) and (statistics is None or statistics == FLOAT32)


@kind("layer_norm rms_norm", "axis epsilon statistics", when=_has_float32_statistics)
def normalize(run: Run) -> DeviceArray:
    x, scale, bias, epsilon = run.input(0), run.input(1), run.optional(2), run.parameters["epsilon"]
    axes, dtype = range(run.parameters["axis"] % x.ndim, x.ndim), run.stored_type()
    passes = _VARIANCE if run.step.kind == "layer_norm" else ["squares"]
    if run.shapes[0] != x.shape:  # The scale is wider than the input.
        return apply(run, "mul", [by_rows(run, x, axes, passes, "normal", dtype, epsilon=epsilon), scale])
    return by_rows(run, x, axes, passes, "normal", dtype, [scale, bias], epsilon)


@kind("group_norm", "groups epsilon activation statistics", when=_has_float32_statistics)
def group_norm(run: Run) -> DeviceArray:
    x, *factors = run.inputs()
    groups, dtype = run.parameters.get("groups") or max(x.shape[1], 1), run.stored_type()
    grouped, epsilon = x._split(1, groups), run.parameters["epsilon"]
    normal = by_rows(run, grouped, range(2, grouped.ndim), _VARIANCE, "normal", dtype, epsilon=epsilon)
    # There is a value for each channel, or for each group.
    spread = [by_channel(run, each, x.ndim)._split(0, groups) for each in factors]
    result = apply(run, "affine", [normal, *spread], dtype, run.parameters.get("activation", NO_ACTIVATION))
    return reshaped(run, result, x.shape)
