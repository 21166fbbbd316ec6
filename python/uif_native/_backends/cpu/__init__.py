"""The CPU back end. Its buffers are NumPy arrays, and its packed layers are capsules of `_core.layers`."""

from __future__ import annotations

from ..._core import layers
from ..._spec.layer import Layer
from ..._spec.steps import Block, Step
from ..._spec.types import Array, DType, Shape
from ..protocol import Packed
from . import calls
from .program import NativeProgram, can_run


class CpuBackend:
    name = "cpu"

    def supports(self, step: Step) -> bool:
        return can_run(step)

    def bind(self, block: Block) -> NativeProgram:
        return NativeProgram(block)

    def pack(self, layer: Layer) -> Packed:
        return calls.pack(layer)

    def unpack(self, packed: Packed, weights: Array) -> None:
        calls.unpack(packed, weights)

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        return layers.empty(shape, dtype)

    def upload(self, array: Array) -> Array:
        return array

    def adopt(self, value: object) -> None:
        return None

    def bind_layer(self, step: Step) -> calls.CpuLayerCall:
        return calls.CpuLayerCall(step)

    def bind_matmul(self, step: Step) -> calls.CpuProductCall:
        return calls.CpuProductCall(step)


BACKEND = CpuBackend()
