"""TopK, NonMaxSuppression, GridSample and RoiAlign."""

import itertools

import numpy as np
import pytest

from .nodes import check_node, integers, node_model, reference_node, run_node
from .support import assert_agrees, assert_close, assert_written_agrees, model, normal


def test_top_k_prefers_the_lower_index():
    assert run_node("TopK", [1, 7, 3, 7, 7], [2], outputs=2)[1].tolist() == [1, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(dtype, largest):
    x = integers(-40, 40, 3, 200, 5, dtype=dtype)
    for axis, k in [(1, 1), (1, 7), (1, 200), (-1, 2), (0, 0)]:
        check_node("TopK", x, [k], axis=axis, largest=largest, outputs=2)
    check_node("TopK", np.sort(x, axis=1), [9], axis=1, largest=largest, outputs=2)


def test_top_k_of_a_long_axis_and_with_k_as_an_attribute():
    check_node("TopK", normal(140_000), [140_000], outputs=2)
    source, feeds = node_model("TopK", [normal(3, 9)], outputs=2, opset=9, k=4)
    assert_agrees(source, feeds, 0)
    assert_written_agrees(source, feeds, 0)


def test_top_k_ranks_nan_highest_and_the_zeros_alike():
    x = np.float32([0, np.nan, -0.0, np.inf, -np.inf, 0] * 5)
    assert run_node("TopK", x, [7], outputs=2)[1].tolist() == [1, 7, 13, 19, 25, 3, 9]
    assert run_node("TopK", x, [8], outputs=2, largest=0)[1].tolist() == [4, 10, 16, 22, 28, 0, 2, 5]


def test_boxes_that_overlap_by_just_the_threshold_both_stay():
    boxes, scores = np.float32([[[0, 0, 1, 2], [0, 0, 1, 1]]]), np.float32([[[0.9, 0.8]]])
    assert run_node("NonMaxSuppression", boxes, scores, [9], np.float32([0.5])).tolist() == [
        [0, 0, 0],
        [0, 0, 1],
    ]


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression(centred):
    boxes, scores = normal(2, 300, 4), np.round(normal(2, 3, 300), 1)
    for most, overlap, least in [
        (5, 0.3, None),
        (2**62, 0.5, 0.1),
        (40, None, None),
        (None, 0.5, 0),
        (9, 1, 9),
    ]:
        limits = [None if x is None else np.float32([x]) for x in (overlap, least)]
        check_node("NonMaxSuppression", boxes, scores, most and [most], *limits, center_point_box=centred)
    assert run_node("NonMaxSuppression", boxes[:, :0], scores[..., :0], [3]).shape == (0, 3)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    for corners in (0, 1):
        options = {"mode": mode, "padding_mode": padding, "align_corners": corners, "tolerance": 1e-5}
        check_node("GridSample", normal(2, 19, 5, 6), normal(2, 9, 40, 2) * 1.5, **options)
        check_node("GridSample", normal(1, 1, 5, 5), np.float32(integers(-9, 9, 1, 9, 9, 2) / 4), **options)
        options["by_specification"] = True
        check_node("GridSample", normal(1, 2, 3, 4, 2), np.sin(normal(1, 2, 2, 2, 3)), **options)
        check_node("GridSample", normal(2, 2, 5), np.sin(normal(2, 6, 1)), **options)


def test_grid_sample_under_its_old_names_and_on_a_view():
    body = 'v = Transpose<perm=[0,3,1,2]>(x) y = GridSample<mode="bilinear">(v, g)'
    source = model("(float[N,H,W,C] x) => (float[] y)", body, opset=16, g=(2, 50, 60, 2))
    assert_agrees(source, {"x": normal(2, 7, 8, 32)})
    assert_written_agrees(source, {"x": normal(2, 7, 8, 32)})


def test_grid_sample_of_other_types():
    x, grid = integers(0, 200, 1, 3, 4, 4), normal(1, 5, 5, 2)
    expected = run_node("GridSample", np.float32(x), grid, mode="nearest")
    large = run_node("GridSample", x * (2**55 + 1), grid, mode="nearest")
    np.testing.assert_array_equal(large, expected.astype(np.int64) * (2**55 + 1))
    blended = run_node("GridSample", np.uint8(x), grid)
    assert blended.dtype == np.uint8
    assert np.abs(blended - reference_node("GridSample", np.float32(x), grid)).max() < 1


def test_grid_sample_reads_nothing_for_points_outside():
    grid = np.float32([[[[9, 0], [np.inf, 0], [0, -1e30], [np.nan, 0]]]])
    np.testing.assert_array_equal(
        run_node("GridSample", np.full((1, 1, 2, 2), np.inf, "f"), grid).ravel(), [0, 0, 0, np.nan]
    )
    assert_close(
        run_node("GridSample", np.ones((1, 1, 1, 2), "f"), grid[:, :, :3], padding_mode="reflection"),
        np.ones((1, 1, 1, 3), "f"),
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode):
    x, regions, owners = (
        normal(2, 11, 9, 12),
        np.sort(normal(30, 4) * 12 + 10),
        integers(0, 2, 30),
    )
    options = {"mode": mode, "output_height": 3, "output_width": 2, "spatial_scale": 0.5, "tolerance": 1e-5}
    for ratio, coordinates in itertools.product((0, 2), ("half_pixel", "output_half_pixel")):
        more = {"sampling_ratio": ratio, "coordinate_transformation_mode": coordinates, "opset": 16}
        check_node("RoiAlign", x, regions, owners, **options, **more)
    check_node("RoiAlign", x, regions, owners, opset=10, **options)
    assert run_node("RoiAlign", x, regions[:0], owners[:0]).shape == (0, 11, 1, 1)


IMAGE, BOX = normal(1, 1, 2, 2), np.float32([[0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("TopK", (IMAGE, [3]), "k=3 must be from 0 to 2"),
        ("TopK", (IMAGE, [1, 1]), "k must be one number"),
        ("NonMaxSuppression", (BOX[None], IMAGE[0]), "expected boxes of shape"),
        ("NonMaxSuppression", (BOX[None], normal(1, 1, 1), [1], np.float32(2)), "iou_threshold=2"),
        ("GridSample", (IMAGE, normal(1, 1, 1, 3)), "a coordinate for each spatial axis"),
        ("GridSample", (IMAGE[:, :, :0], IMAGE), "nothing to sample"),
        ("RoiAlign", (IMAGE, BOX, [1]), "index 1 is out of range"),
        ("RoiAlign", (IMAGE, BOX, [0, 0]), "regions of shape"),
        ("RoiAlign", (IMAGE, BOX * 1e30, [0]), "far too large"),
    ],
)
def test_bad_input_is_explained(op, inputs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *inputs)
