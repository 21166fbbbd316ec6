"""The activations that an operation can apply as it stores its result."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass, fields
from typing import Any, TypeAlias

from .._spec.activation import KINDS, NO_ACTIVATION, RELU, Activation
from .arguments import choice, quote, real


@dataclass(frozen=True)
class _Parametric:
    def __post_init__(self) -> None:
        for field in fields(self):
            name = f"{type(self).__name__}'s {field.name}"
            value = real(getattr(self, field.name), name)
            if math.isnan(value) or (math.isinf(value) and not isinstance(self, Clamp)):
                raise ValueError(f"{name} cannot be {value}")
            object.__setattr__(self, field.name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)


@dataclass(frozen=True)
class Clamp(_Parametric):
    """Limits each value to the range from `min` to `max`. NaN stays NaN."""

    min: float = -math.inf
    max: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min > self.max:
            raise ValueError(f"Clamp's min, {self.min}, is above its max, {self.max}")


@dataclass(frozen=True)
class LeakyReLU(_Parametric):
    """Multiplies negative values by `negative_slope`."""

    negative_slope: float = 0.01


@dataclass(frozen=True)
class HardSigmoid(_Parametric):
    """``alpha * x + beta``, limited to the range from 0 to 1. The defaults are PyTorch's."""

    alpha: float = 1 / 6
    beta: float = 0.5


ActivationLike: TypeAlias = str | Clamp | LeakyReLU | HardSigmoid | None

_WITH_PARAMETERS = ("clamp", "leaky_relu", "hardsigmoid")
_NAMED = {
    "relu": RELU,
    "relu6": Activation("clamp", 0.0, 6.0),
    "hardsigmoid": Activation("hardsigmoid", 1 / 6, 0.5),
    **{name: Activation(name) for name in KINDS if name not in ("none", *_WITH_PARAMETERS)},
}


def read_activation(value: object) -> Activation:
    if isinstance(value, str):
        return _NAMED.get(value) or _NAMED[choice(value, "activation", _NAMED)]
    if value is None:
        return NO_ACTIVATION
    if isinstance(value, Clamp):
        return Activation("clamp", value.min, value.max)
    if isinstance(value, LeakyReLU):
        return Activation("leaky_relu", value.negative_slope)
    if isinstance(value, HardSigmoid):
        return Activation("hardsigmoid", value.alpha, value.beta)
    raise TypeError(
        f"activation must be None, a name ({', '.join(map(repr, _NAMED))}), or a Clamp(...), LeakyReLU(...) "
        f"or HardSigmoid(...), not {quote(value)}"
    )
