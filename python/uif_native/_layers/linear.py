"""A matrix product with constant weights."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import ArrayLike

from .._spec.layer import Geometry
from .._spec.types import Shape
from .activations import ActivationLike
from .arguments import MAX_SIZE
from .operands import Operand, Requantize
from .prepared import PreparedLayer


class Linear(PreparedLayer):
    """``activation(x @ weight.T + bias + residual)``, for `x` of shape ``(..., in)``.

    `weight` is ``(out, in)``, as in PyTorch. The layer packs its own copy once, and may be called from
    several threads and pickled.
    """

    def __init__(
        self,
        weight: Operand,
        bias: ArrayLike | None = None,
        *,
        activation: ActivationLike = None,
        requantize: Requantize = None,
        device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._build(
            weight, bias, activation=activation, requantize=requantize, device=device, precision=precision
        )

    def _read_options(self, options: dict[str, Any]) -> tuple[Geometry, Shape, dict[str, Any]]:
        shape = self._weight_shape
        if len(shape) != 2:
            raise ValueError(f"weight has shape {shape}, but must be a matrix of shape (out, in)")
        return Geometry(shape[1], shape[0]), (0, 1), {}

    def _output_shape(self, shape: Shape) -> Shape:
        outputs, inputs = self._weight_shape
        if shape[-1:] != (inputs,):
            hint = "; if weight is (in, out), pass weight.T" if shape[-1:] == (outputs,) else ""
            raise ValueError(
                f"x has shape {shape}, but weight has shape {self._weight_shape} (out, in), so the last axis "
                f"of x must be {inputs}{hint}"
            )
        if max(math.prod(shape[:-4]), *shape[-4:]) >= MAX_SIZE:  # The CPU merges all axes but the last four.
            raise ValueError(f"x has shape {shape}, which is too large")
        return (*shape[:-1], outputs)
