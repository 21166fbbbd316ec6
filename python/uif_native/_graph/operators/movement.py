"""Operators that move data without computing on it."""

from __future__ import annotations

from collections.abc import Sequence

from ..._spec.types import FLOAT32, INT64
from ..folding import is_stored, stored
from ..graph import Node, Value, Work
from ..registry import operator
from ..sizes import Size, Sizes, Unknown, Varying, axis_index, replaced
from .shapes import as_sizes

_BLOCK_MODES = {"mode": ("DCR", "CRD")}
_COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("tf_half_pixel_for_nn", "align_corners", "asymmetric", "tf_crop_and_resize"),
)


@operator("Concat")
def concat(first: Value, *others: Value, axis: int) -> Work:
    parts = (first, *others)

    def result() -> Sizes:
        shapes = [part.shape for part in parts if part.shape is not None] or [first.sizes]
        index = axis_index(axis, len(shapes[0]))
        if any(len(shape) != len(shapes[0]) for shape in shapes):
            raise Unknown
        columns = list(zip(*shapes, strict=True))
        shape = tuple(next((size for size in sizes if isinstance(size, int)), sizes[0]) for sizes in columns)
        return replaced(shape, index, sum(columns[index]) if len(shapes) == len(parts) else Varying())

    def elements() -> list[Size | None]:
        if any(part.dtype != first.dtype for part in parts):
            raise Unknown
        return [number for part in parts for number in part.numbers]

    return Work("concat", first.dtype, result, {"axis": axis}, elements=elements)


def pad_fill(node: Node) -> float | None:
    """What a Pad fills with, if that is stored."""
    fill = node.input(2)
    return (
        0 if fill is None else stored(fill).item() if is_stored(fill) and fill.shape in ((), (1,)) else None
    )


def pad_widths(rank: int, pads: Value, axes: Value | None) -> list[tuple[int, int]]:
    """ONNX's list of all the beginnings and then all the ends, as one pair an axis."""
    chosen = range(rank) if axes is None else [axis_index(axis, rank) for axis in axes.integers]
    widths = pads.integers
    if len(widths) != 2 * len(chosen):
        raise Unknown
    given = {axis: (widths[index], widths[index + len(chosen)]) for index, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


@operator(
    "Pad",
    moved={"pads": INT64, "value": None, "axes": INT64},
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
)
def pad(
    x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Work:
    def result() -> Sizes:
        if pads.constant is None:
            return tuple(Varying() for _ in x.sizes)
        return tuple(
            size + sum(pair) for size, pair in zip(x.sizes, pad_widths(x.rank, pads, axes), strict=True)
        )

    return Work("pad", x.dtype, result, {"mode": mode})


@operator("Tile")
def tile(x: Value, repeats: Value) -> Work:
    return Work(
        "tile", x.dtype, lambda: tuple(a * b for a, b in zip(x.sizes, as_sizes(repeats), strict=False))
    )


def _rearrange_blocks(x: Value, block: int, mode: str, *, to_space: bool) -> Work:
    def result() -> Sizes:
        if x.rank != 4 or block < 1:
            raise Unknown
        n, channels, height, width = x.sizes
        if to_space:
            return n, channels // block**2, height * block, width * block
        return n, channels * block**2, height // block, width // block

    parameters = {"block": block, "depth_first": mode == "CRD", "to_space": to_space}
    return Work("rearrange_blocks", x.dtype, result, parameters)


@operator("DepthToSpace", choices=_BLOCK_MODES)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Work:
    return _rearrange_blocks(x, blocksize, mode, to_space=True)


@operator("SpaceToDepth", choices=_BLOCK_MODES)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Work:
    return _rearrange_blocks(x, blocksize, mode, to_space=False)


def _scaled(size: Size, scale: float) -> Size:
    """The run multiplies in float32, which only a small whole product is sure to survive."""
    if scale == 1 and (not isinstance(size, int) or size < 1 << 24):
        return size
    return (
        int(size * scale)
        if isinstance(size, int) and scale.is_integer() and size * scale < 1 << 24
        else Varying()
    )


@operator(
    "Resize",
    moved={"scales": FLOAT32, "sizes": INT64},
    choices={
        "mode": ("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": _COORDINATES,
        "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Work:
    def result() -> Sizes:
        chosen = [axis_index(axis, x.rank) for axis in axes or range(x.rank)]
        new: Sequence[Size] = [Varying() for _ in chosen]
        if scales is not None and scales.constant is not None and scales.shape == (len(chosen),):
            new = [_scaled(x.sizes[axis], float(n)) for axis, n in zip(chosen, scales.constant, strict=True)]
        elif sizes is not None and sizes.shape == (len(chosen),) and keep_aspect_ratio_policy == "stretch":
            new = as_sizes(sizes)
        changed = dict(zip(chosen, new, strict=True))
        return tuple(changed.get(axis, size) for axis, size in enumerate(x.sizes))

    parameters = {
        "mode": mode,
        "coordinates": coordinate_transformation_mode,
        "rounding": nearest_mode,
        "policy": keep_aspect_ratio_policy,
        "axes": axes,
        "outside": extrapolation_value,
        "cubic_a": cubic_coeff_a,
        "inside_only": exclude_outside,
        "antialias": antialias,
    }
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    return Work("resize", x.dtype, result, parameters, reads=[0, 2, 3, 1] if crops else [0, 2, 3])


def only_selects(resize: Node) -> bool:
    """Whether each element of a Resize's result is one of its input's."""
    mode, coordinates = (str(resize.parameters[name]) for name in ("mode", "coordinates"))
    return mode == "nearest" and coordinates != "tf_crop_and_resize"
