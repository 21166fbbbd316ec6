"""Pooling, padding and interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..draft import Draft, Value, need
from ..interpolation import INTERPOLATE
from .table import TRANSLATIONS, Translation, aten, each, general


def _pool_window(
    x: Value, axes: int, kernel: Any, stride: Any, padding: Any, ceil_mode: bool
) -> dict[str, Any]:
    need(x.rank == axes + 2)
    return {
        "kernel_shape": each(kernel, axes),
        "strides": each(stride or kernel, axes),
        "pads": each(padding, axes) * 2,
        "ceil_mode": ceil_mode,
    }


def _register_pools(axes: int) -> None:
    @aten(f"max_pool{axes}d_with_indices")
    def max_pool(
        add: Draft,
        x: Value,
        kernel: Any,
        stride: Any = (),
        padding: Any = (0,),
        dilation: Any = (1,),
        ceil: bool = False,
    ) -> list[str]:
        window = _pool_window(x, axes, kernel, stride, padding, ceil)
        return [add("MaxPool", x, dilations=each(dilation, axes), **window)]

    @aten(f"avg_pool{axes}d")
    def average_pool(
        add: Draft,
        x: Value,
        kernel: Any,
        stride: Any = (),
        padding: Any = (0,),
        ceil: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> str:
        need(divisor_override is None)
        window = _pool_window(x, axes, kernel, stride, padding, ceil)
        return add("AveragePool", x, count_include_pad=count_include_pad, **window)

    @aten(f"_adaptive_avg_pool{axes}d")
    def adaptive_pool(add: Draft, x: Value, size: Sequence[int]) -> str:
        steps = [divmod(x.size(axis - axes), new) for axis, new in enumerate(size)]
        need(not any(left_over for _, left_over in steps))
        return average_pool(add, x, [step for step, _ in steps])


_register_pools(2)
_register_pools(3)


@general("constant_pad_nd")
def pad(add: Draft, x: Value, widths: Sequence[Value | int], value: float = 0) -> str:
    need(widths)
    return add("Pad", x, add.vector([*widths[::2], *widths[1::2]]), add.cast(value), axes=_padded(widths))


def _padded(widths: Sequence[object]) -> list[int]:
    return [-1 - axis for axis in range(len(widths) // 2)]


def _register_border(name: str, mode: str) -> None:
    @aten(*(f"{name}_pad{axes}d" for axes in (1, 2, 3)))
    def pad_from_within(add: Draft, x: Value, widths: Sequence[int]) -> str:
        """PyTorch takes the border from the whole of x. ONNX would cut the negative widths off first."""
        pads, axes = [*widths[::2], *widths[1::2]], _padded(widths)
        grown = add("Pad", x, pads=[max(width, 0) for width in pads], axes=axes, mode=mode)
        return grown if min(pads) >= 0 else add("Pad", grown, pads=[min(w, 0) for w in pads], axes=axes)


_register_border("reflection", "reflect")
_register_border("replication", "edge")


def interpolate(
    add: Draft,
    x: Value,
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
    mode: str,
    corners: bool | None,
) -> str:
    need(all(float(scale).is_integer() for scale in scales or ()))
    options = {"sizes": size, "scales": scales, "axes": list(range(2, x.rank))}
    if mode == "nearest":
        # With other ratios, PyTorch's own rounding decides which cell is taken.
        need(scales or all(new % x.size(axis + 2) == 0 for axis, new in enumerate(size or ())))
        return add("Resize", x, coordinate_transformation_mode="asymmetric", nearest_mode="floor", **options)
    need(mode in ("linear", "bilinear", "trilinear", "bicubic"))
    coordinates = "align_corners" if corners else "half_pixel"
    kind = "cubic" if mode == "bicubic" else "linear"
    return add("Resize", x, mode=kind, coordinate_transformation_mode=coordinates, **options)


TRANSLATIONS[INTERPOLATE] = Translation(interpolate)
