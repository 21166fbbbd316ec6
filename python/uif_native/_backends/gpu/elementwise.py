"""Launches kernels/elementwise.h, which also copies between layouts and types."""

from __future__ import annotations

from collections.abc import Sequence

from ..._spec.activation import KINDS, NO_ACTIVATION, Activation
from ..._spec.encoding import Encoding
from ..._spec.types import is_integer
from . import arguments, launch
from .launch import Strided

ON_INTEGERS = (
    *("copy", "neg", "not", "add", "sub", "mul", "max", "min"),
    *("equal", "less", "less_or_equal", "greater", "greater_or_equal", "and", "or", "xor", "where"),
)
FUNCTIONS = (
    *ON_INTEGERS,
    *("abs", "div", "prelu", "affine", "reciprocal", "sqrt", "exp", "log", "floor", "ceil", "round"),
    *("erf", "elu", "softplus", "mish", "is_nan"),
)


def encoded(activation: Activation) -> arguments.Activation:
    return arguments.Activation(KINDS.index(activation.kind), activation.alpha, activation.beta)


def apply(
    function: str,
    operands: Sequence[Strided],
    result: Strided,
    activation: Activation = NO_ACTIVATION,
    encodings: Sequence[Encoding | None] = (),
) -> None:
    """The arrays have one shape. `encodings` are those of the result and of the first two operands."""
    formula = arguments.Formula(FUNCTIONS.index(function), len(operands), 0, encoded(activation), (1, 1, 1))
    quantized = [(place, x) for place, x in enumerate(encodings) if x is not None and x.quantized]
    for place, encoding in quantized:
        formula.scale[place], formula.zero_point[place] = encoding.scale, encoding.zero_point
    formula.is_whole = not quantized and is_integer(operands[0].dtype)
    arrays = [result, *operands, *[None] * (3 - len(operands))]
    steps = [(0,) * len(result.shape) if array is None else array._steps for array in arrays]
    launch.walk("elementwise", launch.axes_of(result.shape, *steps), arrays, formula)


def copy(source: Strided, target: Strided) -> None:
    """The two do not overlap. A float does not become an integer."""
    apply("copy", [source], target)
