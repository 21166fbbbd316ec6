"""The functions that a kernel can apply to a result as it stores it."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core import runtime

KINDS: tuple[str, ...] = runtime.ACTIVATIONS  # In the order of the kernels' own numbers.


class Activation(NamedTuple):
    """csrc/kernels/types.h says what `alpha` and `beta` mean to each kind."""

    kind: str = "none"
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def title(self) -> str:
        return "relu" if self == RELU else "" if self == NO_ACTIVATION else self.kind


NO_ACTIVATION = Activation()
RELU = Activation("clamp", 0.0, math.inf)
