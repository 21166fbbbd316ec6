"""Reads the attributes that pooling and convolution share, and gives the shapes that follow from them."""

from __future__ import annotations

from collections.abc import Sequence

from ..._spec.window import Window
from ..graph import Value
from ..sizes import Sizes, Unknown, unknowns

_PADDINGS = {"NOTSET": "", "": "", "VALID": "", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_LISTS = ("kernel_shape", "strides", "dilations", "pads")
# The options of an operator that passes its `**` parameter on to `read_window`.
WINDOWED = {
    "choices": {"auto_pad": _PADDINGS},
    "more_attributes": {**dict.fromkeys(_LISTS, "Sequence[int]"), "auto_pad": "str"},
}


def read_window(
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    most_axes: int = 3,
) -> Window:
    """Without a kernel, which weights that are fed may leave open, what is not given stays empty."""
    rank = len(kernel_shape) or len(strides) or len(dilations) or len(pads) // 2
    if rank > most_axes:
        raise ValueError(f"a kernel of {rank} axes is not 1-D, 2-D or 3-D")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    for name, values in (("kernel_shape", kernel_shape), ("strides", strides), ("dilations", dilations)):
        if values and (len(values) != rank or not 0 < min(values) <= max(values) < 2**31):
            raise ValueError(f"{name}={list(values)} must be {rank} positive numbers, under 2**31")
    if len(pads) != 2 * rank or min(pads, default=0) < 0:
        raise ValueError(f"pads={list(pads)} must be {2 * rank} numbers, none negative")
    if auto_pad not in ("NOTSET", "") and any(pads):
        raise ValueError(f"pads={list(pads)} contradicts auto_pad={auto_pad!r}")
    padding = _PADDINGS[auto_pad] or tuple(zip(pads[:rank], pads[rank:], strict=True))
    return Window(tuple(kernel_shape), tuple(strides), tuple(dilations), padding)


def image_sizes(x: Value, window: Window) -> Sizes:
    sizes = unknowns(len(window.kernel) + 2) if x.shape is None else x.shape
    if not window.kernel or len(sizes) != len(window.kernel) + 2:
        raise Unknown
    return sizes


def swept(window: Window, image: Sizes, ceil_mode: bool = False) -> Sizes:
    """The spatial sizes of the result, given those of the input."""
    return tuple(window.output_size(axis, size, ceil_mode) for axis, size in enumerate(image))


def swept_transposed(window: Window, image: Sizes, extra: Sequence[int]) -> Sizes:
    if len(extra) != len(image):
        raise Unknown
    return tuple(map(window.transposed_size, range(len(image)), image, extra))
