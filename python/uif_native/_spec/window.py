"""A sliding window, as convolution and pooling use it."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from .types import Shape

Pairs: TypeAlias = tuple[tuple[int, int], ...]


class Window(NamedTuple):
    """One entry for each spatial axis. A matrix product has none."""

    kernel: Shape = ()
    strides: Shape = ()
    dilations: Shape = ()
    # A (before, after) pair an axis; or "same", where an odd cell goes last, or "same_lower".
    padding: Pairs | str = ()

    @property
    def spans(self) -> Shape:
        """The cells that the dilated kernel covers."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True))
