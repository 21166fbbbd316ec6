"""What a step is given: its inputs, the shapes of its results, and memory for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ...._spec.activation import Activation
from ...._spec.steps import Step, Tensor
from ...._spec.types import FLOAT16, FLOAT32, Array, DType, Shape
from .. import elementwise
from ..array import DeviceArray
from ..device import Gpu

_FEWEST_BLOCKED = 8  # An image with fewer channels would be mostly padding.


class Values(Protocol):
    gpu: Gpu
    keeps_halves: bool  # float32 results of float16 operands may be stored as float16.
    may_round: bool  # Their products may be float16 too.

    def on_device(self, tensor: Tensor) -> DeviceArray: ...

    def known(self, tensor: Tensor) -> Array | None:
        """Its elements, if they follow from the shapes of the feeds."""

    def send(self, array: Array) -> DeviceArray: ...

    def new_fault(self, message: str) -> DeviceArray:
        """A place for a bad index. If a kernel writes one there, the run raises the message with it."""


def order_of(x: DeviceArray) -> list[int]:
    """Its axes, from the outermost in memory."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x._steps[axis]))


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _is_epsilon(number: float) -> bool:
    return 0 < abs(number) < 2**-14  # the smallest normal float16


def has_epsilon(activation: Activation | None, bias: Array | None = None) -> bool:
    """Whether a result is kept from zero by a bound or a bias that float16 would lose."""
    bounds = activation[1:] if activation is not None and activation.kind == "clamp" else ()
    return any(map(_is_epsilon, bounds)) or (bias is not None and _is_epsilon(abs(bias).max(initial=0)))


def _needs_float32(constant: Array) -> bool:
    """As do the largest float32 in a mask, and an epsilon. An infinite bound or a NaN is no trouble."""
    if constant.size == 1 and _is_epsilon(constant.item()):
        return True
    sizes = abs(constant)
    return bool(((sizes > 65504) & (sizes < float("inf"))).any())


class Run:
    """An array may be float16 where its tensor is float32, since every kernel reads either."""

    def __init__(self, values: Values, step: Step, shapes: Sequence[Shape]) -> None:
        """The CPU has rehearsed the step, unless it is a layer: so its operands fit, and give `shapes`."""
        self.values, self.gpu, self.step = values, values.gpu, step
        self.parameters, self.shapes = step.parameters, shapes
        self.algorithm, self.flops = "", 0.0

    def _tensor(self, index: int) -> Tensor | None:
        return self.step.inputs[index] if index < len(self.step.inputs) else None

    def optional(self, index: int) -> DeviceArray | None:
        tensor = self._tensor(index)
        return None if tensor is None else self.values.on_device(tensor)

    def input(self, index: int) -> DeviceArray:
        array = self.optional(index)
        assert array is not None
        return array

    def inputs(self) -> list[DeviceArray]:
        return [self.input(index) for index in range(len(self.step.inputs))]

    def known(self, index: int) -> Array | None:
        tensor = self._tensor(index)
        return None if tensor is None else self.values.known(tensor)

    def integers(self, index: int) -> list[int]:
        """One of the kind's `sizes`. Empty if it is left out."""
        array = self.known(index)
        return [] if array is None else [int(number) for number in array.flat]

    def stored_type(self) -> DType:
        """float16 for a float32 result, if no operand could hold a number that is beyond its range."""
        dtype = self.step.outputs[0].dtype
        if dtype != FLOAT32 or not self.values.keeps_halves or has_epsilon(self.parameters.get("activation")):
            return dtype
        floats = [x for x in self.step.inputs if x and x.dtype.kind == "f"]
        varying = [x for x in floats if x.constant is None]
        if not varying or any(_needs_float32(x.constant) for x in floats if x.constant is not None):
            return dtype
        return FLOAT16 if all(self.values.on_device(x).dtype == FLOAT16 for x in varying) else dtype

    def empty(self, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> DeviceArray:
        """A channels-last image gets whole blocks of channels, which is how the layers read it best."""
        is_image = order is not None and len(order) > 2 and order[-1] == 1 and shape[1] >= _FEWEST_BLOCKED
        return DeviceArray._empty(self.gpu, shape, dtype, order, self.gpu.BLOCK if is_image else 1)

    def empty_like(self, shape: Shape, dtype: DType, operands: Sequence[DeviceArray]) -> DeviceArray:
        """Laid out as the first operand that is not broadcast."""
        whole = (x for x in operands if x.shape == shape and all(x._steps))
        return self.empty(shape, dtype, next(map(order_of, whole), None))

    def copy(self, x: DeviceArray, order: Sequence[int] | None = None) -> DeviceArray:
        """A dense one."""
        result = DeviceArray._empty(self.gpu, x.shape, x.dtype, order)
        elementwise.copy(x, result)
        self.algorithm = self.algorithm or "copy"
        return result
