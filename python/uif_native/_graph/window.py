"""The geometry of a sliding window, which pooling and convolution describe with the same attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .tensor import Shape

AUTO_PADS = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
Pads = tuple[tuple[int, int], ...]


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


@dataclass(frozen=True)
class Window:
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Pads
    auto_pad: str

    @staticmethod
    def of(
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        dilations: Sequence[int] | None,
        pads: Sequence[int] | None,
        auto_pad: str,
    ) -> Window:
        rank = len(kernel)
        if not 1 <= rank <= 3:
            raise ValueError(f"a kernel of shape {tuple(kernel)} is not 1-D, 2-D or 3-D")
        strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
        for name, values in (("kernel_shape", kernel), ("strides", strides), ("dilations", dilations)):
            if len(values) != rank or min(values) < 1:
                raise ValueError(f"{name}={list(values)} must be {rank} positive numbers")
        if len(pads) != 2 * rank or min(pads) < 0:
            raise ValueError(f"pads={list(pads)} must be {2 * rank} numbers, none negative")
        if auto_pad != "NOTSET" and any(pads):
            raise ValueError(f"pads={list(pads)} contradicts auto_pad={auto_pad!r}")
        pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
        return Window(tuple(kernel), tuple(strides), tuple(dilations), pairs, auto_pad)

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def extents(self) -> Shape:
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True))

    def spatial(self, shape: Shape) -> Shape:
        if len(shape) != len(self.kernel) + 2:
            raise ValueError(
                f"a {len(self.kernel)}-D kernel needs an input of {len(self.kernel) + 2} dimensions"
            )
        return shape[2:]

    def pads_for(self, shape: Shape) -> Pads:
        if not self.is_same:
            return self.pads
        axes = zip(self.spatial(shape), self.strides, self.extents, strict=True)
        totals = [max(extent - 1 - (size - 1) % stride, 0) for size, stride, extent in axes]
        return tuple(split_padding(total, self.auto_pad) for total in totals)

    def output_size(self, shape: Shape, ceil_mode: bool = False) -> Shape:
        sizes = []
        axes = zip(self.spatial(shape), self.strides, self.extents, self.pads_for(shape), strict=True)
        for size, stride, extent, (before, after) in axes:
            room = size + before + after - extent
            steps = room // stride
            # Rounding up adds a window only if it starts before the padding at the end.
            if ceil_mode and self.auto_pad == "NOTSET":
                steps = min(-(-room // stride), (size + before - 1) // stride)
            sizes.append(steps + 1)
        if min(sizes) < 1:
            raise ValueError(f"the kernel, which spans {self.extents}, is larger than the padded input")
        return tuple(sizes)
