"""A product with stored weights, and what happens to its sums."""

from __future__ import annotations

from typing import Any, NamedTuple

from .activation import NO_ACTIVATION, Activation
from .encoding import Encoding
from .types import Shape
from .window import Window


class Geometry(NamedTuple):
    """All that decides the shape of a layer's result. Without spatial axes, it is a linear layer."""

    in_channels: int
    out_channels: int
    groups: int = 1
    window: Window = Window()
    transposed: bool = False
    output_padding: Shape = ()


class Layer(NamedTuple):
    """What a back end packs. Steps with different epilogues may share one."""

    geometry: Geometry
    weights: (
        Any  # (out, in / groups, *kernel), with any strides; when transposed, (in, out / groups, *kernel)
    )
    encoding: Encoding  # of the weights; its vectors follow the output channels
    algorithm: str = "auto"
    single_use: bool = False


class Epilogue(NamedTuple):
    """``activation(alpha * sums + bias + beta * residual)``, stored as `result` says."""

    result: Encoding
    bias: Any = None  # one value for each output channel
    activation: Activation = NO_ACTIVATION
    residual: Encoding | None = None
    alpha: float = 1.0
    beta: float = 1.0
