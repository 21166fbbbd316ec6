"""The table of translations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...._graph.registry import Function


class Translation(NamedTuple):
    """`function` takes a `Draft` and the operator's arguments, and returns the names of its first results."""

    function: Callable[..., str | Sequence[str]]
    any_tensor: bool = False  # Otherwise its tensors must be float32, and have some axes.
    takes_sizes: bool = False  # It copes with numbers that vary from call to call, wherever they may stand.


TRANSLATIONS: dict[Any, Translation] = {}


def aten(*names: str, any_tensor: bool = False, takes_sizes: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            packet, _, overload = name.partition(".")
            target = getattr(getattr(torch.ops.aten, packet), overload or "default")
            TRANSLATIONS[target] = Translation(function, any_tensor, takes_sizes)
        return function

    return register


def general(*names: str) -> Callable[[Function], Function]:
    """For a translation that takes any tensor, and numbers that vary."""
    return aten(*names, any_tensor=True, takes_sizes=True)


def each(values: Sequence[int], count: int) -> list[int]:
    """One for each axis."""
    return list(values) * count if len(values) == 1 else list(values)
