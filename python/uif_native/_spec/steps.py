"""Work for a back end, as data. docs/architecture.md lists the kinds of step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .types import Array, DType


class Tensor:
    """A value that steps read and write, known by its identity.

    `shape` is None where even the rank is unknown, and a size that is not an int varies from run to run.
    `container` is "sequence", "optional" or "optional sequence" for what is not just a tensor.
    """

    __slots__ = ("constant", "container", "dtype", "name", "shape")

    def __init__(
        self, dtype: DType, shape: tuple[Any, ...] | None, name: str = "", constant: Array | None = None
    ) -> None:
        self.dtype, self.shape, self.name, self.constant = dtype, shape, name, constant
        self.container = ""


class Step(NamedTuple):
    kind: str
    inputs: Sequence[Tensor | None]  # None for an optional one that is left out
    outputs: Sequence[Tensor]
    parameters: Mapping[str, Any]
    name: str = ""  # These two are for plans, profiles and errors.
    operator: str = ""


class Block(NamedTuple):
    """Steps in the order in which they run. They read only `inputs`, constants and each other's outputs."""

    inputs: Sequence[Tensor]
    steps: Sequence[Step]
    outputs: Sequence[Tensor]


class Launch(NamedTuple):
    """One piece of a step's work, as a plan or a profile reports it."""

    step: int  # The same for all of one step's launches.
    name: str
    operator: str
    algorithm: str
    flops: float
    seconds: float
    joins_last: bool  # It runs in strips with the launch before.
    device: str = "cpu"
