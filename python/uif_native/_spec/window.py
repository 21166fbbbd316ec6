"""A sliding window, as convolution and pooling use it."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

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

    # These two also take sizes that are symbolic.

    def output_size(self, axis: int, size: Any, ceil_mode: bool = False) -> Any:
        stride, reach = self.strides[axis], -1
        if not isinstance(self.padding, str):
            before, after = self.padding[axis]
            reach = before + after - (self.kernel[axis] - 1) * self.dilations[axis] - 1
            if ceil_mode:  # Rounding up adds a window only if it starts before the padding at the end.
                reach = min(reach + stride - 1, before - 1)
        return size if (stride, reach) == (1, -1) else (size + (reach + stride)) // stride

    def transposed_size(self, axis: int, size: Any, extra: int = 0) -> Any:
        """Padding is then cut from the output, and `extra` is added to it."""
        stride = self.strides[axis]
        if isinstance(self.padding, str):
            return size * stride
        return size * stride + (self.spans[axis] - stride + extra - sum(self.padding[axis]))
