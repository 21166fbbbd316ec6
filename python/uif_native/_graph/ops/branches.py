"""If, which exporters write where a result's shape depends on a size, as in `squeeze(axis)`.

Both branches lie in the graph. Each reads the values outside it through a Guard, and a plan leaves out
whatever follows a Guard that gives nothing.
"""

from __future__ import annotations

import numpy as np

from ..builder import Builder
from ..registry import operator
from ..tensor import Tensor


@operator("Guard", static=["condition"])
def guard(b: Builder, condition: bool, x: Tensor, *, when: bool) -> list[Tensor]:
    return [x] if np.asarray(condition).item() == when else []


@operator("If", static=["condition"], attributes=("then_branch", "else_branch"), outputs=None)
def choose(b: Builder, condition: bool, *results: Tensor) -> tuple[Tensor, ...]:
    """`results` are those of one branch and then of the other. Only the chosen ones need exist."""
    half = len(results) // 2
    return results[:half] if np.asarray(condition).item() else results[half:]
