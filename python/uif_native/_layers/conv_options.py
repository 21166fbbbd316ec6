"""Checks of a convolution's layouts, strides and padding, and of the shapes that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from .._spec.layer import Geometry
from .._spec.types import Shape
from .._spec.window import Pairs, Window
from .arguments import MAX_SIZE, choice, integer, is_sequence, quote

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]

_MAX_STEP = 2**31 - 1  # of a stride, a dilation or a padding, so that no offset overflows


def _bounded(value: Any, name: str, whole: object, lowest: int) -> int:
    number = integer(value, name, whole)
    if not lowest <= number <= _MAX_STEP:
        bound = f"at least {lowest}" if number < lowest else f"at most {_MAX_STEP}"
        raise ValueError(f"{name} must be {bound}, not {quote(whole)}")
    return number


def _read_sizes(value: Any, name: str, rank: int, lowest: int) -> Shape:
    if not is_sequence(value):
        return (_bounded(value, name, value, lowest),) * rank
    if len(value) != rank:
        raise ValueError(f"{name} must be an int, or one int for each of {rank} axes, not {quote(value)}")
    return tuple(_bounded(item, name, value, lowest) for item in value)


def _read_padding(value: Any, rank: int) -> str | Pairs:
    if isinstance(value, str):
        name = choice(value, "padding, as a string,", ("valid", "same", "same_lower"))
        return ((0, 0),) * rank if name == "valid" else name
    items = list(value) if is_sequence(value) else [value] * rank
    if len(items) == 2 * rank and not any(map(is_sequence, items)):
        if rank > 1:
            letters = ("(front, back)", "(top, bottom)", "(left, right)")[-rank:]
            raise ValueError(
                f"padding {quote(value)} is ambiguous, since frameworks order a flat list differently: give "
                f"one (before, after) pair for each axis, as ({', '.join(letters)})"
            )
        items = [items]
    pairs = [tuple(item) if is_sequence(item) else (item, item) for item in items]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding must be an int, or one int or (before, after) pair for each of {rank} axes, "
            f"not {quote(value)}"
        )
    return tuple((_bounded(a, "padding", value, 0), _bounded(b, "padding", value, 0)) for a, b in pairs)


def _read_weight_layout(value: object, letters: str) -> str:
    if isinstance(value, str) and sorted(value.upper()) == sorted("OI" + letters):
        return value.upper()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(
        f"weight_layout must be the letters of 'OI{letters}' in any order, such as '{letters}IO', "
        f"not {quote(value)}"
    )


class Layouts(NamedTuple):
    """The user's order of axes, as letters."""

    spatial: str
    x: str  # and the result
    weight: str
    weight_shape: Shape

    @property
    def channels_last(self) -> bool:
        return self.x[-1] == "C"


def read_layouts(rank: int, weight_shape: Shape, options: dict[str, Any]) -> Layouts:
    letters = "DHW"[-rank:]
    layout = choice(options["layout"], "layout", (f"NC{letters}", f"N{letters}C"))
    weight_layout = _read_weight_layout(options["weight_layout"], letters)
    if len(weight_shape) != rank + 2 or 0 in weight_shape:
        raise ValueError(
            f"weight has shape {weight_shape}, but a {rank}-D convolution needs {rank + 2} axes "
            f"({weight_layout}), none of them empty"
        )
    return Layouts(letters, layout, weight_layout, weight_shape)


def read_geometry(layouts: Layouts, transposed: bool, options: dict[str, Any]) -> Geometry:
    rank, sizes = len(layouts.spatial), dict(zip(layouts.weight, layouts.weight_shape, strict=True))
    groups = _bounded(options["groups"], "groups", options["groups"], 1)
    divided = "I" if transposed else "O"
    if sizes[divided] % groups:
        raise ValueError(
            f"groups={groups} does not divide the {sizes[divided]} {'input' if transposed else 'output'} "
            f"channels of weight, whose shape is {layouts.weight_shape} ({layouts.weight})"
        )
    stride = _read_sizes(options["stride"], "stride", rank, 1)
    dilation = _read_sizes(options["dilation"], "dilation", rank, 1)
    extra = _read_sizes(options["output_padding"], "output_padding", rank, 0) if transposed else ()
    if any(cells >= max(steps) for cells, *steps in zip(extra, stride, dilation, strict=False)):
        raise ValueError(
            f"output_padding {extra} must be smaller than stride {stride} or dilation {dilation}"
        )
    kernel = tuple(map(sizes.__getitem__, layouts.spatial))
    if max(kernel) * max(dilation) >= MAX_SIZE:
        raise ValueError(f"a kernel of {kernel} with dilation {dilation} is too large")
    window = Window(kernel, stride, dilation, _read_padding(options["padding"], rank))
    in_channels, out_channels = (
        sizes["I"] * (1 if transposed else groups),
        sizes["O"] * (groups if transposed else 1),
    )
    return Geometry(in_channels, out_channels, groups, window, transposed, extra)


def output_shape(shape: Shape, geometry: Geometry, layouts: Layouts) -> Shape:
    """Raises ValueError, with the likely fix, if the layer cannot take an input of this shape."""
    if len(shape) not in (len(layouts.x), len(layouts.x) - 1):
        raise ValueError(
            f"x has shape {shape}, but a {len(layouts.spatial)}-D convolution needs {len(layouts.x)} axes "
            f"({layouts.x}), or {len(layouts.x) - 1} without the batch"
        )
    layout = layouts.x[-len(shape) :]
    channels = shape[layout.index("C")]
    if channels != geometry.in_channels:
        raise ValueError(_channel_problem(shape, channels, geometry, layouts))
    start = layout.index(layouts.spatial)
    image = shape[start : start + len(layouts.spatial)]
    if 0 in image:
        raise ValueError(f"x has shape {shape} ({layout}): only its batch may be empty")
    result, output, before = geometry.place(shape, layouts.channels_last)
    if min(output) < 1:
        raise ValueError(_size_problem(shape, image, geometry, layouts))
    stretched = max(image) * max(geometry.window.strides) if geometry.transposed else 0
    if max(*shape, *output, *before, stretched) >= MAX_SIZE:
        raise ValueError(f"x of shape {shape} gives an output of size {output}, which is too large")
    return result


def _channel_problem(shape: Shape, channels: int, geometry: Geometry, layouts: Layouts) -> str:
    problem = (
        f"x has shape {shape}, so {channels} channels in layout {layouts.x}, but weight has shape "
        f"{layouts.weight_shape} ({layouts.weight}), and with groups={geometry.groups} "
        f"needs {geometry.in_channels}"
    )
    letters = layouts.spatial
    if geometry.in_channels == shape[-len(letters) - 1 if layouts.channels_last else -1]:
        other, end = (f"NC{letters}", "first") if layouts.channels_last else (f"N{letters}C", "last")
        return f'{problem}; if x has its channels {end}, pass layout="{other}"'
    return f"{problem}; check layout=, weight_layout= and groups="


def _size_problem(shape: Shape, image: Shape, geometry: Geometry, layouts: Layouts) -> str:
    window = geometry.window
    if geometry.transposed:
        return f"padding {window.padding} crops away the whole output of x, whose shape is {shape}: pad less"
    dilated = "" if window.spans == window.kernel else f", dilated to {window.spans},"
    return (
        f"the kernel is larger than the input: {window.kernel}{dilated} does not fit in {image} with "
        f"padding {window.padding} (x has shape {shape}, in layout {layouts.x})"
    )
