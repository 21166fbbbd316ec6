"""A convolution's layouts, strides and padding, and the shapes that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .arguments import choice, integer, is_sequence, quote
from .arrays import Shape

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

IMAGE_AXES = "NDHWC"  # the native side's order
_MAX_STEP = 2**31 - 1  # of a stride, a dilation or a padding, so that no offset overflows
MAX_SIZE = 2**39


class Placement(NamedTuple):
    """How an input of one shape meets a layer."""

    output_shape: Shape
    axes: Shape  # where each axis of the input and the output stands in IMAGE_AXES
    padding_before: Shape = ()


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


@dataclass(frozen=True)
class Geometry:
    """Checked options, with one entry for each spatial axis."""

    letters: str  # of the spatial axes
    transposed: bool
    layout: str
    weight_layout: str
    weight_shape: Shape
    kernel: Shape
    in_channels: int
    out_channels: int
    groups: int
    stride: Shape
    dilation: Shape
    padding: str | Pairs
    output_padding: Shape

    @classmethod
    def read(cls, rank: int, transposed: bool, weight_shape: Shape, options: dict[str, Any]) -> Geometry:
        letters = "DHW"[-rank:]
        layout = choice(options["layout"], "layout", (f"NC{letters}", f"N{letters}C"))
        weight_layout = _read_weight_layout(options["weight_layout"], letters)
        if len(weight_shape) != rank + 2 or 0 in weight_shape:
            raise ValueError(
                f"weight has shape {weight_shape}, but a {rank}-D convolution needs {rank + 2} axes "
                f"({weight_layout}), none of them empty"
            )
        sizes = dict(zip(weight_layout, weight_shape, strict=True))
        groups = _bounded(options["groups"], "groups", options["groups"], 1)
        divided = "I" if transposed else "O"
        if sizes[divided] % groups:
            raise ValueError(
                f"groups={groups} does not divide the {sizes[divided]} {'input' if transposed else 'output'} "
                f"channels of weight, whose shape is {weight_shape} ({weight_layout})"
            )
        stride = _read_sizes(options["stride"], "stride", rank, 1)
        dilation = _read_sizes(options["dilation"], "dilation", rank, 1)
        extra = _read_sizes(options.get("output_padding", 0), "output_padding", rank, 0)
        if any(cells >= max(steps) for cells, *steps in zip(extra, stride, dilation, strict=True)):
            raise ValueError(
                f"output_padding {extra} must be smaller than stride {stride} or dilation {dilation}"
            )
        kernel = tuple(sizes[letter] for letter in letters)
        if max(kernel) * max(dilation) >= MAX_SIZE:
            raise ValueError(f"a kernel of {kernel} with dilation {dilation} is too large")
        return cls(
            letters=letters,
            transposed=transposed,
            layout=layout,
            weight_layout=weight_layout,
            weight_shape=weight_shape,
            kernel=kernel,
            in_channels=sizes["I"] * (1 if transposed else groups),
            out_channels=sizes["O"] * (groups if transposed else 1),
            groups=groups,
            stride=stride,
            dilation=dilation,
            padding=_read_padding(options["padding"], rank),
            output_padding=extra,
        )

    @property
    def channels_last(self) -> bool:
        return self.layout[-1] == "C"

    @property
    def spans(self) -> Shape:
        """The cells that the dilated kernel covers."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilation, strict=True))

    def place(self, shape: Shape) -> Placement:
        if len(shape) not in (len(self.layout), len(self.layout) - 1):
            raise ValueError(
                f"x has shape {shape}, but a {len(self.letters)}-D convolution needs {len(self.layout)} axes "
                f"({self.layout}), or {len(self.layout) - 1} without the batch"
            )
        layout = self.layout[-len(shape) :]
        sizes = dict(zip(layout, shape, strict=True))
        if sizes["C"] != self.in_channels:
            raise ValueError(self._channel_problem(shape, sizes["C"]))
        image = tuple(sizes[letter] for letter in self.letters)
        if 0 in image:
            raise ValueError(f"x has shape {shape} ({layout}): only its batch may be empty")
        before, output = zip(*(self._place_axis(axis, size) for axis, size in enumerate(image)), strict=True)
        if min(output) < 1:
            raise ValueError(self._size_problem(shape, image))
        if max(*shape, *output, *before, max(image) * self.transposed * max(self.stride)) >= MAX_SIZE:
            raise ValueError(f"x of shape {shape} gives an output of size {output}, which is too large")
        sizes.update(zip(self.letters, output, strict=True), C=self.out_channels)
        return Placement(tuple(sizes.values()), tuple(map(IMAGE_AXES.index, layout)), before)

    def _place_axis(self, axis: int, size: int) -> tuple[int, int]:
        """The padding before the axis, and the output's size."""
        stride, span = self.stride[axis], (self.kernel[axis] - 1) * self.dilation[axis] + 1
        uncropped = (size - 1) * stride + span + self.output_padding[axis]
        if not isinstance(self.padding, str):
            before, after = self.padding[axis]
            if self.transposed:
                return before, uncropped - before - after
            return before, (size + before + after - span) // stride + 1
        output = size * stride if self.transposed else -(-size // stride)
        total = max(uncropped - output if self.transposed else (output - 1) * stride + span - size, 0)
        return (total + (self.padding == "same_lower")) // 2, output

    def _channel_problem(self, shape: Shape, channels: int) -> str:
        problem = (
            f"x has shape {shape}, so {channels} channels in layout {self.layout}, but weight has shape "
            f"{self.weight_shape} ({self.weight_layout}), and with groups={self.groups} "
            f"needs {self.in_channels}"
        )
        if self.in_channels == shape[-len(self.letters) - 1 if self.channels_last else -1]:
            other, end = (
                (f"NC{self.letters}", "first") if self.channels_last else (f"N{self.letters}C", "last")
            )
            return f'{problem}; if x has its channels {end}, pass layout="{other}"'
        return f"{problem}; check layout=, weight_layout= and groups="

    def _size_problem(self, shape: Shape, image: Shape) -> str:
        if self.transposed:
            return (
                f"padding {self.padding} crops away the whole output of x, whose shape is {shape}: pad less"
            )
        dilated = "" if self.spans == self.kernel else f", dilated to {self.spans},"
        return (
            f"the kernel is larger than the input: {self.kernel}{dilated} does not fit in {image} with "
            f"padding {self.padding} (x has shape {shape}, in layout {self.layout})"
        )
