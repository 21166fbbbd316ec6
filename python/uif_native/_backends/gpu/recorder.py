"""Works out all that a stage does for inputs of given shapes, and launches none of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._spec.steps import Launch, Step, Tensor
from ..._spec.types import FLOAT16, FLOAT32, INT64, Array, DType, Shape
from ..cpu import program as cpu
from . import elementwise
from .array import DeviceArray, dense_steps
from .device import Call, Gpu, PlannedMemory, recording
from .stages import Stage, reads_only_shape
from .steps.run import Run
from .steps.table import KINDS
from .transfer import distinct, upload

_ALIGNMENT = 64
_MOST_RESENT = 1 << 16  # bytes. A larger array that follows from the shapes is sent only once.


class Known:
    """Elements that follow from the feeds' shapes. Like a device array, it is known by its identity."""

    def __init__(self, array: Array) -> None:
        self.array = array


# Of a NumPy array, a recording depends only on the shape.
Value: TypeAlias = "Array | Known | DeviceArray"


class Parcel:
    """Several arrays in one block of memory, so that one copy moves them all."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.memory = gpu, PlannedMemory(0)

    def add(self, shape: Shape, dtype: DType) -> DeviceArray:
        array = DeviceArray._over(self._gpu, self.memory, dtype, shape, dense_steps(shape))
        array._offset = self.memory.size + -self.memory.size % _ALIGNMENT
        self.memory.size = array._offset + array.size * dtype.itemsize
        return array


class Script(NamedTuple):
    calls: Sequence[Call]
    steps: Sequence[tuple[Launch, int]]  # Each, and the number of calls up to its end.
    sent: Sequence[tuple[Tensor | Array, DeviceArray]]  # The places are in one parcel.
    fetched: Sequence[tuple[Tensor | str, DeviceArray]]  # These too. A text is the message of a fault.
    results: Mapping[Tensor, Known | DeviceArray]


def _stand_in(value: Value, dtype: DType) -> Array:
    return cpu.stand_in((value.array if isinstance(value, Known) else value).shape, dtype)


def _label(step: Step) -> str:
    return f"{step.operator.partition('+')[0]} node {step.name!r}"


class Constants:
    """A model's stored tensors on the device. Each is sent when it is first needed."""

    def __init__(self, gpu: Gpu, keeps_halves: bool) -> None:
        self._gpu, self._keeps_halves = gpu, keeps_halves
        self._sent: dict[Tensor, DeviceArray] = {}

    def resident(self, tensor: Tensor) -> DeviceArray:
        if tensor not in self._sent:
            assert tensor.constant is not None
            values = distinct(tensor.constant)
            if self._keeps_halves and values.dtype == FLOAT32:
                with np.errstate(all="ignore"):
                    halves = values.astype(FLOAT16)
                values = halves if np.array_equal(halves, values) else values
            self._sent[tensor] = upload(self._gpu, values, values.dtype)._broadcast(tensor.constant.shape)
        return self._sent[tensor]


class Recorder:
    def __init__(self, gpu: Gpu, constants: Constants, keeps_halves: bool, may_round: bool) -> None:
        self.gpu, self.keeps_halves, self.may_round = gpu, keeps_halves, may_round
        self._constants, self._inbox = constants, Parcel(gpu)
        self._values: dict[Tensor, Value] = {}
        self._arrived: dict[Tensor, DeviceArray] = {}
        self._sent: list[tuple[Tensor | Array, DeviceArray]] = []
        self._faults: list[tuple[Tensor | str, DeviceArray]] = []
        self._label = ""

    def _value(self, tensor: Tensor) -> Value:
        return self._values[tensor] if tensor.constant is None else Known(tensor.constant)

    def known(self, tensor: Tensor) -> Array | None:
        value = self._value(tensor)
        return value.array if isinstance(value, Known) else None

    def on_device(self, tensor: Tensor) -> DeviceArray:
        if tensor.constant is not None:
            return self._constants.resident(tensor)
        value = self._values[tensor]
        if isinstance(value, DeviceArray):
            return value
        if tensor not in self._arrived:
            self._arrived[tensor] = (
                self.send(value.array) if isinstance(value, Known) else self._receive(tensor, value)
            )
        return self._arrived[tensor]

    def _receive(self, source: Tensor | Array, like: Array) -> DeviceArray:
        self._sent.append((source, self._inbox.add(like.shape, like.dtype)))
        return self._sent[-1][1]

    def send(self, array: Array) -> DeviceArray:
        part = distinct(array)
        sent = (
            self._receive(part, part) if part.nbytes <= _MOST_RESENT else upload(self.gpu, part, part.dtype)
        )
        return sent._broadcast(array.shape)

    def new_fault(self, message: str) -> DeviceArray:
        self._faults.append((f"{self._label}: the index {{}} {message}", self.send(np.zeros((), INT64))))
        return self._faults[-1][1]

    def _for_cpu(self, step: Step, given: Sequence[int]) -> Step:
        """The step with constants for the inputs at the places `given`, and only shapes for the others."""

        def restated(place: int, x: Tensor) -> Tensor:
            array = self.known(x) if place in given else None
            return Tensor(x.dtype, _stand_in(self._value(x), x.dtype).shape, constant=array)

        return step._replace(inputs=[x and restated(place, x) for place, x in enumerate(step.inputs)])

    def _fold(self, step: Step) -> list[Known]:
        restated = self._for_cpu(step, range(len(step.inputs)))
        if reads_only_shape(step) and (x := restated.inputs[0]):
            x.constant = cpu.stand_in(x.shape or (), x.dtype)
        return list(map(Known, cpu.evaluate(restated)))

    def _launch(self, step: Step) -> tuple[Sequence[DeviceArray], Run]:
        kind, self._label = KINDS[step.kind], _label(step)
        run = Run(self, step, () if step.kind == "layer" else cpu.measure(self._for_cpu(step, kind.sizes)))
        if run.shapes and all(0 in shape for shape in run.shapes):
            return [run.empty(shape, x.dtype) for shape, x in zip(run.shapes, step.outputs, strict=True)], run
        try:
            results = kind.launch(run)
        except ValueError as error:
            raise ValueError(f"{self._label}: {error}") from None
        return [results] if isinstance(results, DeviceArray) else results, run

    def _gather(
        self, leaving: list[tuple[Tensor | str, DeviceArray]]
    ) -> list[tuple[Tensor | str, DeviceArray]]:
        """Puts them in one parcel, in C order and in their tensors' own types."""
        outbox, places = Parcel(self.gpu), []
        for name, array in leaving:
            dtype = name.dtype if isinstance(name, Tensor) else array.dtype
            if len(leaving) == 1 and array.dtype == dtype:
                return [(name, array._contiguous())]
            places.append((name, outbox.add(array.shape, dtype)))
            elementwise.copy(array, places[-1][1])
        return places

    def record(self, stage: Stage, inputs: Sequence[Value]) -> Script:
        self._values.update(zip(stage.block.inputs, inputs, strict=True))
        steps, results = [], dict[Tensor, Known | DeviceArray]()
        with recording() as calls:
            for number, step in enumerate(stage.block.steps):
                before = len(calls)
                if number in stage.folded:
                    results.update(zip(step.outputs, self._fold(step), strict=True))
                else:
                    arrays, run = self._launch(step)
                    results.update(zip(step.outputs, arrays, strict=True))
                self._values.update((x, results[x]) for x in step.outputs)
                if len(calls) > before:
                    details = [run.algorithm, *(call.kernel.detail for call in calls[before:])]
                    algorithm = ", ".join(filter(None, dict.fromkeys(details)))
                    launch = Launch(
                        number, step.name, step.operator, algorithm, run.flops, 0, False, self.gpu.name
                    )
                    steps.append((launch, len(calls)))
            made = [(x, results[x]) for x in stage.block.outputs if x in stage.for_host]
            fetched = self._gather([*self._faults, *((x, y) for x, y in made if isinstance(y, DeviceArray))])
        return Script(calls, steps, self._sent, fetched, {x: results[x] for x in stage.block.outputs})
