"""What a back end provides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from .._spec.layer import Layer
from .._spec.steps import Block, Step
from .._spec.types import DType, Shape

# A back end's own array, with a shape and a dtype. Nobody else may assume that it has an address.
Buffer: TypeAlias = Any
# A layer's weights, as `pack` left them. Steps carry this as their parameter "weights".
Packed: TypeAlias = Any


class Program(Protocol):
    """A bound block. Any number of threads may run it at once."""

    def run(self, inputs: Sequence[Buffer]) -> Sequence[Buffer]: ...


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def supports(self, step: Step) -> bool: ...

    def pack(self, layer: Layer) -> Packed: ...

    def allocate(self, shape: Shape, dtype: DType) -> Buffer: ...

    def bind(self, block: Block) -> Program: ...
