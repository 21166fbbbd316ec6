"""A kind of step is a function that launches kernels, and the conditions under which it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from ...._spec.steps import Step, Tensor
from ...._spec.types import FLOAT32
from ..arguments import TYPES

if TYPE_CHECKING:
    from ..array import DeviceArray

Launcher: TypeAlias = "Callable[..., DeviceArray | Sequence[DeviceArray]]"  # It takes a `Run`.
Function = TypeVar("Function", bound=Launcher)


class Kind(NamedTuple):
    launch: Launcher
    parameters: frozenset[str]
    when: Callable[[Step], bool]
    sizes: Sequence[int]  # The inputs whose values the host must know beforehand.
    is_view: bool


KINDS: dict[str, Kind] = {}


def kind(
    names: str,
    parameters: str = "",
    *,
    when: Callable[[Step], bool] = lambda step: True,
    sizes: Sequence[int] = (),
    is_view: bool = False,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            KINDS[name] = Kind(function, frozenset(parameters.split()), when, sizes, is_view)
        return function

    return register


def is_float32(step: Step) -> bool:
    """Whether it makes one float32 result of a float32 first input."""
    return len(step.outputs) == 1 and all(x and x.dtype == FLOAT32 for x in (step.inputs[0], *step.outputs))


def _fits(tensor: Tensor | None) -> bool:
    return tensor is None or (not tensor.container and tensor.dtype.name in TYPES)


def supports(step: Step) -> bool:
    found = KINDS.get(step.kind)
    if found is None or not all(map(_fits, (*step.inputs, *step.outputs))):
        return False
    # A parameter that the kernels know nothing of would be silently ignored.
    given = (name for name, value in step.parameters.items() if value is not None)
    return found.parameters.issuperset(given) and found.when(step)
