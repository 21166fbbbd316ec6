"""A matrix product with constant weights."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import ArrayLike

from .._backends import hip as _hip
from .activations import ActivationLike
from .arrays import Array, Shape
from .geometry import IMAGE_AXES, MAX_SIZE, Placement
from .layer import Filters, Layer
from .operands import Operand, Requantize

_MAX_AXES = len(IMAGE_AXES)


class Linear(Layer):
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
    ) -> None:
        self._build(weight, bias, activation=activation, requantize=requantize, device=device)

    def _read_options(self, weight_shape: Shape, options: dict[str, Any]) -> tuple[Filters, dict[str, Any]]:
        if len(weight_shape) != 2:
            raise ValueError(f"weight has shape {weight_shape}, but must be a matrix of shape (out, in)")
        return Filters(weight_shape[1], weight_shape[0], channel_axis=0, order=(0, 1)), {}

    def _place(self, shape: Shape) -> Placement:
        outputs, inputs = self._weight_shape
        if shape[-1:] != (inputs,):
            hint = "; if weight is (in, out), pass weight.T" if shape[-1:] == (outputs,) else ""
            raise ValueError(
                f"x has shape {shape}, but weight has shape {self._weight_shape} (out, in), so the last axis "
                f"of x must be {inputs}{hint}"
            )
        if max(self._native_shape(shape)) >= MAX_SIZE:
            raise ValueError(f"x has shape {shape}, which is too large")
        return Placement((*shape[:-1], outputs), tuple(range(_MAX_AXES))[-len(shape) :])

    def _native_shape(self, shape: Shape) -> Shape:
        """Leading axes are merged until five are left."""
        return shape if len(shape) <= _MAX_AXES else (math.prod(shape[:-4]), *shape[-4:])

    def _apply_on_cpu(self, native: Any, x: Array, residual: Array | None, out: Array | None) -> Array:
        if x.ndim <= _MAX_AXES:
            return super()._apply_on_cpu(native, x, residual, out)
        if residual is not None:
            residual = residual.reshape(self._native_shape(residual.shape))
        result = super()._apply_on_cpu(native, x.reshape(self._native_shape(x.shape)), residual, None)
        result = result.reshape(x.shape[:-1] + result.shape[-1:])
        if out is None:
            return result
        out[...] = result
        return out

    def _gpu_view(self, weight: Any) -> Any:
        return weight.T

    def _run_on_gpu(
        self, x: Any, weight: Any, placement: Placement, epilogue: _hip.Epilogue, out: Any
    ) -> Any:
        assert self._gpu is not None
        return _hip.matmul(self._gpu, x, weight, epilogue, out)
