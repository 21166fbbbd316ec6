"""Operators that rank candidates, and read an image where they lie."""

from __future__ import annotations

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
    if min(output_height, output_width) < 1 or sampling_ratio < 0:
        given = f"{output_height}x{output_width} and sampling_ratio={sampling_ratio}"
        raise ValueError(f"it needs a positive output size and no negative ratio, not {given}")

    def result() -> Sizes:
        if x.rank != 4 or rois.rank != 2:
            raise Unknown
        return rois.sizes[0], x.sizes[1], output_height, output_width

    parameters = {
        "is_max": mode == "max",
        "height": output_height,
        "width": output_width,
        "samples": sampling_ratio,
        "scale": spatial_scale,
        "half_pixel": coordinate_transformation_mode == "half_pixel",
    }
    return Work("roi_align", x.dtype, result, parameters)
