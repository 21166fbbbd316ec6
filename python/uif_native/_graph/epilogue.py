"""What kernels can apply to a result on its way out: an activation, and 8-bit quantization."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

# The rest ("erf", "exp", "sqrt", "elu", "softplus", "mish") exist only as steps of their own.
_FUSABLE = {"clamp", "leaky_relu", "sigmoid", "silu", "hardswish", "hardsigmoid", "gelu", "gelu_tanh", "tanh"}


class Activation(NamedTuple):
    kind: str = "none"
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def title(self) -> str:
        return "relu" if self == RELU else "" if self == NO_ACTIVATION else self.kind

    @property
    def is_fusable(self) -> bool:
        return self.kind in _FUSABLE


NO_ACTIVATION = Activation()
RELU = Activation("clamp", 0.0, math.inf)
HARDSIGMOID = Activation("hardsigmoid", float(np.float32(1 / 6)), 0.5)


class Quantization(NamedTuple):
    """One scale and zero point for a whole 8-bit tensor."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    @property
    def pair(self) -> tuple[float, int]:
        return self.scale, self.zero_point


def is_8_bit(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1
