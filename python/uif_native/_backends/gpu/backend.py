"""One GPU as a back end."""

from typing import Any

from ..._spec.layer import Layer
from ..._spec.steps import Block, Step
from ..._spec.types import Array, DType, Shape
from .. import adopt
from ..protocol import DeviceBuffer, Program
from . import transfer
from .array import DeviceArray, check_type
from .calls import GpuLayerCall, GpuProductCall
from .device import Gpu
from .weights import Weights


class GpuBackend:
    """What only a model needs is imported when one is loaded."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name = gpu, gpu.name

    def supports(self, step: Step) -> bool:
        from .steps import table

        weights = step.parameters.get("weights")
        return table.supports(step) and not (isinstance(weights, Weights) and weights.gpu is not self.gpu)

    def pack(self, layer: Layer) -> Weights:
        return Weights(self.gpu, layer)

    def unpack(self, packed: Weights, weights: Array) -> None:
        weights[...] = packed.on_host()

    def allocate(self, shape: Shape, dtype: DType) -> DeviceArray:
        check_type(dtype)
        return DeviceArray._empty(self.gpu, shape, dtype)

    def upload(self, array: Array) -> DeviceArray:
        check_type(array.dtype)
        return transfer.upload(self.gpu, array, array.dtype)

    def adopt(self, value: Any) -> DeviceBuffer | None:
        return adopt(value)

    def bind(self, block: Block) -> Program:
        from .program import GpuProgram

        return GpuProgram(self.gpu, block, self.supports)

    def bind_layer(self, step: Step) -> GpuLayerCall:
        return GpuLayerCall(self.gpu, step)

    def bind_matmul(self, step: Step) -> GpuProductCall:
        return GpuProductCall(self.gpu, step)
