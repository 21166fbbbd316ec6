"""What `Model.plan` returns."""

from __future__ import annotations

from typing import NamedTuple


class PlannedStep(NamedTuple):
    name: str
    operator: str  # with all that is fused into it, such as "Conv+Add+relu"
    algorithm: str
    device: str


class StepList(tuple[PlannedStep, ...]):
    """The steps in the order in which they run. It prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        # A name comes from the model's file, and must not be able to steer a terminal.
        rows = [PlannedStep._fields, *((repr(step.name)[1:-1], *step[1:]) for step in self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
