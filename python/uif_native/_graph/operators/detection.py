"""Operators that rank candidates, and read an image where they lie."""

from __future__ import annotations

from collections.abc import Sequence

from ..._spec.types import INT64
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Sizes, Unknown, Varying, axis_index, replaced
from .shapes import as_sizes


@operator("TopK", moved={"k": INT64}, outputs=2)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Work:
    def result() -> Sizes:
        (count,) = as_sizes(k) if k.shape in ((), (1,)) else (Varying(),)
        return replaced(x.sizes, axis_index(axis, x.rank), count)

    return Work("top_k", x.dtype, result, {"axis": axis, "largest": largest}, further=[(INT64, result)])


@operator("NonMaxSuppression", choices={"center_point_box": (0, 1)})
def suppress(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Work:
    return Work("suppress", INT64, (Varying(), 3), {"is_centred": center_point_box})


@operator(
    "GridSample",
    choices={
        "mode": ("nearest", "linear", "cubic", "bilinear", "bicubic"),  # The reader renames the last two.
        "padding_mode": ("zeros", "border", "reflection"),
    },
)
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Work:
    parameters = {"mode": mode, "padding": padding_mode, "corners": align_corners}
    return Work("grid_sample", x.dtype, lambda: x.sizes[:2] + grid.sizes[1:-1], parameters)


@operator(
    "RoiAlign",
    choices={"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
)
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Work:
    if sampling_ratio < 0:
        raise ValueError(f"sampling_ratio={sampling_ratio} is negative")
    half_pixel = coordinate_transformation_mode == "half_pixel"
    options = {"is_max": mode == "max", "samples": sampling_ratio, "half_pixel": half_pixel}
    return _pool_regions(x, rois, (output_height, output_width), spatial_scale, options)


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Work:
    return _pool_regions(
        x, rois, pooled_shape, spatial_scale, {"is_max": True, "samples": 0, "whole_cells": True}
    )


def _pool_regions(x: Value, rois: Value, bins: Sequence[int], scale: float, options: dict[str, int]) -> Work:
    if len(bins) != 2 or min(bins) < 1:
        raise ValueError(f"the size of a result must be two positive numbers, not {list(bins)}")

    def result() -> Sizes:
        if x.rank != 4 or rois.rank != 2:
            raise Unknown
        return rois.sizes[0], x.sizes[1], *bins

    return Work(
        "roi_align", x.dtype, result, {"height": bins[0], "width": bins[1], "scale": scale, **options}
    )
