"""Elementwise steps, quantization among them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._spec.activation import NO_ACTIVATION, Activation
from ...._spec.encoding import Encoding
from ...._spec.steps import Step
from ...._spec.types import BOOL, FLOAT16, FLOAT32, DType, is_8bit, is_integer
from .. import elementwise
from ..array import DeviceArray
from .run import Run
from .table import is_float32, kind
from .views import reshaped, scalar

# Of operands that float16 holds, these often give results that it does not.
_EXPANSIVE = frozenset(("div", "reciprocal", "exp", "pow"))


def apply(
    run: Run,
    function: str,
    operands: Sequence[DeviceArray],
    dtype: DType | None = None,
    activation: Activation = NO_ACTIVATION,
    encodings: Sequence[Encoding | None] = (),
) -> DeviceArray:
    """With broadcasting. The result has the type that the step's own is stored in, unless told."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    result = run.empty_like(shape, run.stored_type() if dtype is None else dtype, operands)
    elementwise.apply(function, [x._broadcast(shape) for x in operands], result, activation, encodings)
    return result


def by_channel(run: Run, values: DeviceArray, rank: int) -> DeviceArray:
    return reshaped(run, values, (values.size, *[1] * (rank - 2)) if rank > 1 else (values.size,))


def _exponent(step: Step) -> float | None:
    stored = step.inputs[1].constant if step.inputs[1] else None
    return float(stored.item()) if stored is not None and stored.size == 1 else None


def _has_function(step: Step) -> bool:
    function = step.parameters.get("function") or step.parameters["formula"]
    if function == "pow":
        return is_float32(step) and _exponent(step) in (2, 3)
    is_whole = any(x and is_integer(x.dtype) for x in step.inputs)
    return function in (elementwise.ON_INTEGERS if is_whole else elementwise.FUNCTIONS)


@kind("arithmetic formula", "function formula alpha activation", when=_has_function)
def arithmetic(run: Run) -> DeviceArray:
    function, dtype = run.parameters.get("function") or run.parameters["formula"], run.stored_type()
    activation, operands = run.parameters.get("activation", NO_ACTIVATION), run.inputs()
    is_square = function == "mul" and operands[0] is operands[-1]
    if dtype == FLOAT16 and (function in _EXPANSIVE or is_square):
        dtype = run.step.outputs[0].dtype
    if function == "pow":
        function, operands = "mul", [operands[0]._broadcast(run.shapes[0])] * int(_exponent(run.step) or 0)
    if function == "elu":
        operands.append(run.values.send(np.array(run.parameters["alpha"], FLOAT32)))
    if len(operands) == 1 and function in ("max", "min"):
        return operands[0]
    while len(operands) > 2:
        operands[:2] = [apply(run, function, operands[:2], dtype)]
    return apply(run, function, operands, dtype, activation)


@kind("compound", "formula", when=lambda step: is_float32(step) and step.parameters["formula"] == "affine")
def multiply_and_add(run: Run) -> DeviceArray:
    return apply(run, "affine", run.inputs())


@kind("activation", "activation", when=is_float32)
def activate(run: Run) -> DeviceArray:
    return apply(run, "copy", run.inputs(), activation=run.parameters["activation"])


@kind("clip")
def clip(run: Run) -> DeviceArray:
    x = run.input(0)
    for function, bound in (("max", run.optional(1)), ("min", run.optional(2))):
        x = x if bound is None else apply(run, function, [x, scalar(bound)])
    return x


@kind("where")
def where(run: Run) -> DeviceArray:
    condition, x, y = run.inputs()
    return apply(run, "where", [x, y, condition])


def _is_defined(step: Step) -> bool:
    """A float that is out of an integer's range gives one result on the CPU and another here."""
    source, target = step.inputs[0], step.outputs[0].dtype
    return source is not None and (is_integer(source.dtype) or target == BOOL or not is_integer(target))


@kind("cast", "to", when=_is_defined)
def cast(run: Run) -> DeviceArray:
    x = run.input(0)
    return x if x.dtype == run.stored_type() else apply(run, "copy", [x])


@kind("affine", "activation", when=is_float32)
def affine(run: Run) -> DeviceArray:
    x, *factors = run.inputs()
    operands = [x, *(by_channel(run, values, x.ndim) for values in factors)]
    return apply(run, "affine", operands, activation=run.parameters.get("activation", NO_ACTIVATION))


def _encoding(step: Step) -> Encoding | None:
    """Of the 8-bit side, if one stored scale and zero point hold for all of it."""
    x, scale, zero_point, *_ = *step.inputs, None
    assert x is not None and scale is not None
    whole, real = (step.outputs[0], x) if step.kind == "quantize" else (x, step.outputs[0])
    stored = [np.zeros(()) if each is None else each.constant for each in (scale, zero_point)]
    numbers = [each.item() for each in stored if each is not None and each.size == 1]
    if len(numbers) < 2 or not is_8bit(whole.dtype) or real.dtype != FLOAT32 or not 0 < numbers[0] < np.inf:
        return None
    return Encoding(whole.dtype, numbers[0], numbers[1])


@kind("quantize dequantize", "axis block_size to", when=lambda step: _encoding(step) is not None)
def convert(run: Run) -> DeviceArray:
    encodings = [_encoding(run.step)] if run.step.kind == "quantize" else [None, _encoding(run.step)]
    return apply(run, "copy", [run.input(0)], encodings=encodings)


@kind(
    "quantized_arithmetic",
    "function activation a b result",
    when=lambda step: step.parameters["function"] in elementwise.FUNCTIONS,
)
def quantized_arithmetic(run: Run) -> DeviceArray:
    given = run.parameters
    activation, encodings = given.get("activation", NO_ACTIVATION), [given[x] for x in ("result", "a", "b")]
    return apply(run, given["function"], run.inputs(), None, activation, encodings)
