"""Resize. Every mode becomes, for each axis, a table of source positions and weights for one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uif_native._core import tensor as kernels

from ..builder import Builder
from ..ir import Array
from ..registry import operator
from ..tensor import Tensor, check_size, normalize_axis
from .arithmetic import require_float32

Table = tuple[Array, "Array | None"]  # Positions and weights, each (size, taps). No weights: plain copies.

# Positions in the input of the output's cells `x`, given the scale and the old and new sizes. They are
# computed in float32, as ONNX Runtime's are: where one falls between two cells, rounding picks the cell.
_COORDINATES: dict[str, Callable[[Array, Any, int, int], Any]] = {
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda x, scale, old, new: (old - new / scale) / 2 + (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5 if new > 1 else x,
    "tf_half_pixel_for_nn": lambda x, scale, old, new: (x + 0.5) / scale,
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, old, new: x / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resample(b: Builder, x: Tensor, tables: Mapping[int, Table]) -> Tensor:
    """Applies a table along each of some axes."""
    if not tables:
        return x
    weighted = any(weights is not None for _, weights in tables.values())
    if weighted:
        require_float32(x)
    if 3 <= x.rank <= 5 and min(tables) >= 2:
        unchanged = [(np.arange(size)[:, None], np.ones((size, 1))) for size in x.shape]
        chosen = [tables.get(axis, unchanged[axis]) for axis in range(2, x.rank)]
        positions = [np.ascontiguousarray(table[0], np.int64) for table in chosen]
        weights = [np.ascontiguousarray(table[1], np.float32) for table in chosen] if weighted else None
        source = b.channels_last(x)
        out = b.output((*x.shape[:2], *map(len, positions)), x.dtype)
        b.emit(kernels.resize, source, out.channels_last(), positions, weights)
        return out
    for axis, table in tables.items():  # Any axis can play the one spatial axis of a channels-last tensor.
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        rows = b.contiguous(x, (math.prod(before), x.shape[axis], math.prod(after)))
        result = resample(b, rows.transposed((0, 2, 1)), {2: table})
        x = b.reshape(result.channels_last(), (*before, len(table[0]), *after))
    return x


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolation(centres: Array, old: int, width: float, cubic_a: float | None, inside_only: bool) -> Table:
    """`width` stretches the filter, to antialias."""
    reach = math.ceil((1 if cubic_a is None else 2) * width)
    positions = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(positions - centres[:, None]) / width
    weights = np.maximum(1 - distance, 0) if cubic_a is None else _cubic(distance, cubic_a)
    if inside_only:
        weights *= (positions >= 0) & (positions < old)
    return positions.clip(0, old - 1), weights / weights.sum(1, keepdims=True)


def _sizes_and_scales(
    old: Sequence[int], scales: Sequence[float] | None, sizes: Sequence[int] | None, policy: str
) -> list[tuple[int, Any]]:
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(old):
        raise ValueError(f"either scales ({scales}) or sizes ({sizes}) must have {len(old)} entries")
    if scales:
        if not all(0 < scale < math.inf for scale in scales):
            raise ValueError(f"scales={scales} must be positive")
        factors = [np.float32(scale) for scale in scales]
        return [(int(factor * size), factor) for size, factor in zip(old, factors, strict=True)]
    wanted = [
        (new, np.float32(new / size if size else 1)) for size, new in zip(old, sizes or (), strict=True)
    ]
    if policy == "stretch":
        return wanted
    common = (min if policy == "not_larger" else max)(scale for _, scale in wanted)
    return [(int(common * size + 0.5), common) for size in old]


@operator(
    "Resize",
    static=["scales", "sizes"],
    choices={
        "mode": ("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": _COORDINATES,
        "nearest_mode": _ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
)
def resize(
    b: Builder,
    x: Tensor,
    roi: Tensor | None = None,  # This and `extrapolation_value` serve only a mode that is refused.
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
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
) -> Tensor:
    chosen = range(x.rank) if axes is None else [normalize_axis(axis, x.rank) for axis in axes]
    targets = _sizes_and_scales([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    changes = {axis: new for axis, new in zip(chosen, targets, strict=True) if new != (x.shape[axis], 1)}
    check_size([changes[axis][0] if axis in changes else size for axis, size in enumerate(x.shape)], x.dtype)
    tables: dict[int, Table] = {}
    for axis, (new, scale) in changes.items():
        old = x.shape[axis]
        centres = _COORDINATES[coordinate_transformation_mode](
            np.arange(new, dtype=np.float32), scale, old, new
        )
        if mode == "nearest":
            # "upsample" is the rule before opset 11, which the ONNX reader asks for.
            rounding = ("floor" if scale >= 1 else "ceil") if nearest_mode == "upsample" else nearest_mode
            tables[axis] = (_ROUNDINGS[rounding](centres).astype(np.int64).clip(0, old - 1)[:, None], None)
        else:
            width = max(1 / float(scale), 1) if antialias else 1
            cubic_a = cubic_coeff_a if mode == "cubic" else None
            tables[axis] = _interpolation(centres, old, width, cubic_a, bool(exclude_outside))
    return resample(b, x, tables)


@operator("Upsample", static=["scales"], choices={"mode": ("nearest", "linear")})
def upsample(b: Builder, x: Tensor, scales: Sequence[float], *, mode: str = "nearest") -> Tensor:
    """Also opset 10's Resize."""
    return resize(
        b, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="upsample"
    )
