"""The CPU back end. Its buffers are NumPy arrays, and its packed layers are capsules of `_core.layers`."""

from __future__ import annotations

from ..._core import layers
from ..._spec.layer import Layer
from ..._spec.steps import Block, Step
from ..._spec.types import Array, DType, Shape
from ..protocol import Packed, Program
from . import calls


class CpuBackend:
    name = "cpu"

    def supports(self, step: Step) -> bool:
        return False

    def bind(self, block: Block) -> Program:
        raise NotImplementedError

    def pack(self, layer: Layer) -> Packed:
        return calls.pack(layer)

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        return layers.empty(shape, dtype)


BACKEND = CpuBackend()
