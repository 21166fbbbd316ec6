"""One GPU as a back end."""

from collections.abc import Sequence
from typing import Any

from ..._spec.layer import Layer
from ..._spec.steps import Block, Step, Tensor
from ..._spec.types import Array, DType, Shape
from . import transfer
from .array import DeviceArray
from .calls import KINDS, HipLayerCall, HipProductCall
from .gpu import Gpu
from .weights import Weights


class HipProgram:
    """Launches a block's steps in turn. Every tensor stays on the GPU, and `run` does not wait for it."""

    def __init__(self, gpu: Gpu, block: Block) -> None:
        self._gpu, self._block = gpu, block
        self._calls = [KINDS[step.kind](gpu, step) for step in block.steps]
        last_use = {
            tensor: index
            for index, step in enumerate(block.steps)
            for tensor in (*step.inputs, *step.outputs)
            if tensor is not None
        }
        self._constants = {
            tensor: transfer.upload(gpu, tensor.constant, tensor.dtype)
            for tensor in {*last_use, *block.outputs}
            if tensor.constant is not None
        }
        # Letting go of a tensor after its last step lets a later one take its memory.
        self._expiring: list[list[Tensor]] = [[] for _ in block.steps]
        for tensor in last_use.keys() - block.outputs:
            self._expiring[last_use[tensor]].append(tensor)

    def run(self, inputs: Sequence[DeviceArray]) -> list[DeviceArray]:
        block = self._block
        if len(inputs) != len(block.inputs):
            raise ValueError(f"the block takes {len(block.inputs)} inputs, not {len(inputs)}")
        values: dict[Tensor, Any] = dict(self._constants)
        for tensor, buffer in zip(block.inputs, inputs, strict=True):
            if not isinstance(buffer, DeviceArray):
                raise TypeError(
                    f"input {tensor.name!r} is a {type(buffer).__name__}: upload it to {self._gpu.name}"
                )
            if buffer.dtype != tensor.dtype:
                raise TypeError(f"input {tensor.name!r} is {buffer.dtype}, but must be {tensor.dtype}")
            values[tensor] = buffer
        for step, call, expiring in zip(block.steps, self._calls, self._expiring, strict=True):
            values[step.outputs[0]] = call.run([tensor and values[tensor] for tensor in step.inputs])
            for tensor in expiring:
                del values[tensor]
        return [values[tensor] for tensor in block.outputs]


class HipBackend:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name = gpu, gpu.name

    def supports(self, step: Step) -> bool:
        kind = KINDS.get(step.kind)
        # A parameter that the kernels know nothing of would be silently ignored.
        return (
            kind is not None and kind.PARAMETERS.issuperset(step.parameters) and kind.supports(self.gpu, step)
        )

    def pack(self, layer: Layer) -> Weights:
        return Weights(self.gpu, layer)

    def unpack(self, packed: Weights, weights: Array) -> None:
        weights[...] = packed.on_host()

    def allocate(self, shape: Shape, dtype: DType) -> DeviceArray:
        return DeviceArray._empty(self.gpu, shape, dtype)

    def upload(self, array: Array) -> DeviceArray:
        return transfer.upload(self.gpu, array, array.dtype)

    def adopt(self, value: Any) -> DeviceArray | None:
        return transfer.adopt(value)

    def bind(self, block: Block) -> HipProgram:
        for step in block.steps:
            if not self.supports(step):
                raise ValueError(
                    f"{self.name} cannot run the {step.kind} step {step.name!r}; run it on the CPU"
                )
        return HipProgram(self.gpu, block)

    def bind_layer(self, step: Step) -> HipLayerCall:
        return HipLayerCall(self.gpu, step)

    def bind_matmul(self, step: Step) -> HipProductCall:
        return HipProductCall(self.gpu, step)
