"""What a back end provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from .._spec.layer import Layer
from .._spec.plan import Plan
from .._spec.steps import Block, Launch, Step
from .._spec.types import Array, DType, Shape

# A back end's own array, with a shape and a dtype: a NumPy array on the CPU, and elsewhere a DeviceBuffer.
Buffer: TypeAlias = Any
# A layer's weights, as `pack` left them. Steps carry this as their parameter "weights".
Packed: TypeAlias = Any
# Takes a layer's input, residual and `out` unchecked. Returns None if they need converting or explaining.
Shortcut: TypeAlias = Callable[[Any, Any, Any], "Array | None"]


class DeviceBuffer(ABC):
    """An array outside the host's memory. Nobody but its back end may assume that it has an address."""

    __slots__ = ()

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    @property
    @abstractmethod
    def device(self) -> str:
        """The name of its back end."""

    @abstractmethod
    def numpy(self) -> Array:
        """Waits for the device, and copies the array to the host."""


class Program(Protocol):
    """A bound block, which takes and gives NumPy arrays. Any number of threads may run it at once."""

    def try_run(self, inputs: tuple[Any, ...], wanted: tuple[int, ...] | None, /) -> list[Array] | None:
        """The outputs at the indices `wanted`, or all. None for feeds that need converting or explaining."""

    def try_traced_run(
        self, launches: list[Launch], inputs: tuple[Any, ...], wanted: tuple[int, ...] | None
    ) -> list[Array] | None:
        """As `try_run`, and adds what it launched to `launches`."""

    def check(self, inputs: tuple[Array, ...], *, sizes_too: bool) -> None:
        """Raises what a run on inputs of these shapes would, as far as that can be told without one."""

    def trace(self, inputs: tuple[Array, ...], *, rehearse: bool) -> list[Launch]:
        """What a run launches. A rehearsal reads only the shapes, unless a size depends on the values."""


class Call(Protocol):
    """One bound step of known sizes, which works on its caller's own arrays. Threads may share it too."""

    def run(
        self, inputs: Sequence[Buffer | Array | None], out: Buffer | Array | None = None
    ) -> Buffer | Array:
        """`out` may overlap the inputs. Without it, the result is a buffer only if an operand is one."""


class LayerCall(Call, Protocol):
    def plan(self) -> Plan: ...

    @property
    def shortcut(self) -> Shortcut | None: ...


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def supports(self, step: Step) -> bool:
        """Whether the device runs the step. A layer's weights may be a `Layer`, not yet packed."""

    def pack(self, layer: Layer) -> Packed: ...

    def unpack(self, packed: Packed, weights: Array) -> None:
        """Writes the weights back, to an array of the shape and type that they came in."""

    def allocate(self, shape: Shape, dtype: DType) -> Buffer: ...

    def upload(self, array: Array) -> Buffer: ...

    def adopt(self, value: Any) -> DeviceBuffer | None:
        """`value` as a buffer, without a copy, if it lies on a device and this back end is not the CPU."""

    def bind(self, block: Block) -> Program:
        """The steps that the device does not support run on the CPU, which must have packed their weights."""

    # The array interface binds one step at a time, and has checked its shapes and types.

    def bind_layer(self, step: Step) -> LayerCall: ...

    def bind_matmul(self, step: Step) -> Call: ...
