"""The rarer operators that pool, select and rearrange."""

import io

import numpy as np
import pytest
from PIL import Image

from uif_native._graph.operators import images

from .nodes import check_node, integers, node_model, reference_node, run_node
from .support import assert_written_agrees, normal

WINDOWS = [
    ((2, 3, 9), {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}),
    ((2, 5, 7, 8), {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 0, 0, 2]}),
    ((1, 2, 4, 5, 6), {"kernel_shape": [2, 2, 3], "strides": [2, 1, 2], "auto_pad": "SAME_UPPER"}),
]


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_places_of_maxima_and_unpooling(shape, window):
    for dtype, order in [(np.float32, 0), (np.float32, 1), (np.int8, 0)]:
        check_node("MaxPool", integers(-9, 9, *shape, dtype=dtype), outputs=2, storage_order=order, **window)
    x = integers(-99, 99, *shape)
    expected = reference_node("MaxPool", np.float32(x), **window)
    np.testing.assert_array_equal(run_node("MaxPool", x, **window), np.int64(expected), strict=True)
    halving = {"kernel_shape": [2] * (len(shape) - 2), "strides": [2] * (len(shape) - 2)}
    even = np.float32(x[(..., *(slice(size // 2 * 2) for size in shape[2:]))])
    check_node("MaxUnpool", *reference_node("MaxPool", even, outputs=2, **halving), **halving)
    check_node("MaxUnpool", *reference_node("MaxPool", np.float32(x), outputs=2, **halving), shape, **halving)


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
@pytest.mark.parametrize("p", [1, 2, 3])
def test_norm_pools(shape, window, p):
    check_node("LpPool", normal(*shape), p=p, tolerance=1e-6, **window)
    check_node("GlobalLpPool", normal(*shape), p=p, tolerance=1e-6)


def test_max_roi_pool():
    regions = np.float32(np.c_[integers(0, 2, 40), normal(40, 4) * 9 + [3, 3, 12, 12]])
    check_node("MaxRoiPool", normal(2, 3, 8, 9), regions, pooled_shape=[3, 2], spatial_scale=0.5)


def test_one_hot():
    for axis in (-1, 0, 1):
        check_node("OneHot", integers(-7, 7, 3, 4), 5, np.float32([2, 3]), axis=axis)
    check_node("OneHot", np.float32([0.9, 2.2, 7]), np.float32([3]), np.float32([0, 1]))
    assert run_node("OneHot", np.uint8([200]), 300, [False, True]).nonzero()[1] == 200
    assert run_node("OneHot", np.zeros((2, 0), int), 3, [0, 1], axis=1).shape == (2, 3, 0)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_compress_and_unique(axis):
    for condition in ([True, False, True], [False] * 2):
        check_node("Compress", normal(3, 4), condition, **axis)
    for is_sorted in (0, 1):
        check_node("Unique", integers(0, 3, 9, 2).repeat(2, 1), sorted=is_sorted, outputs=4, **axis)


def test_unique_sorts_strings_by_their_text():
    check_node("Unique", np.array(["pear", "fig", "", "pear", "apple"], object), outputs=4)


def test_float64_is_pooled_and_sampled_in_its_own_precision():
    x = np.float64(normal(1, 2, 4, 6)) * 1e-9 + 1
    blocks, window = x.reshape(1, 2, 2, 2, 3, 2), {"kernel_shape": [2, 2], "strides": [2, 2]}
    np.testing.assert_array_equal(run_node("MaxPool", x, **window), blocks.max((3, 5)))
    np.testing.assert_array_equal(run_node("GlobalMaxPool", x), x.max((2, 3), keepdims=True))
    bins = {"output_height": 2, "output_width": 3}
    for means in (
        run_node("AveragePool", x, **window),
        run_node("Resize", x, None, None, [1, 2, 2, 3], mode="linear"),
        run_node("RoiAlign", x, [[0.0, 0, 6, 4]], [0], **bins),
    ):
        np.testing.assert_allclose(means, blocks.mean((3, 5)), rtol=1e-14)


def test_eye_like():
    for k in (-1, 0, 2, 9):
        check_node("EyeLike", normal(3, 4), k=k)
    check_node("EyeLike", normal(3, 3), dtype=7)


def test_reverse_sequence():
    check_node("ReverseSequence", normal(4, 3, 2), [4, 1, 3])
    check_node("ReverseSequence", integers(0, 99, 3, 4), [2, 0, 4], batch_axis=0, time_axis=1)


def test_columns_to_image():
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_node("Col2Im", normal(2, 18, 12), [6, 7], [2, 3], tolerance=1e-6, **window)
    check_node("Col2Im", normal(1, 16, 3), [12], [8], strides=[2], tolerance=1e-6)


def test_deformable_convolution():
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "kernel_shape": [2, 3]}
    operands = (
        normal(2, 12, 6, 7),
        normal(4, 6, 2, 3),
        normal(2, 36, 3, 4) * 2,
        normal(4),
        normal(2, 18, 3, 4),
    )
    options = {"group": 2, "offset_group": 3, "opset": 22, **window}
    check_node("DeformConv", *operands, tolerance=1e-5, **options)
    check_node("DeformConv", *operands[:3], tolerance=1e-5, **options)
    assert_written_agrees(*node_model("DeformConv", operands, **options))


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check_node("AffineGrid", normal(1, 2, 3), [1, 3, 4, 5], align_corners=corners, tolerance=1e-6)
    check_node("AffineGrid", normal(2, 3, 4), [2, 1, 3, 2, 5], align_corners=corners, tolerance=1e-6)


def encoded(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return np.frombuffer(file.getvalue(), np.uint8)


def test_image_decoder(monkeypatch):
    pixels = integers(0, 256, 5, 6, 3, dtype=np.uint8)
    np.testing.assert_array_equal(
        run_node("ImageDecoder", encoded(pixels), pixel_format="BGR"), pixels[..., ::-1]
    )
    grey = run_node("ImageDecoder", encoded(pixels[..., 0]), pixel_format="Grayscale")
    np.testing.assert_array_equal(grey, pixels[..., :1])
    assert run_node("ImageDecoder", encoded(pixels)[:60]).shape == (0, 0, 3)
    monkeypatch.setattr(images, "_MOST_PIXELS", 29)
    with pytest.raises(ValueError, match="6x5 is over 29 pixels"):
        run_node("ImageDecoder", encoded(pixels))


X = normal(1, 4, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("OneHot", ([0], 0, [0, 1]), {}, "one positive depth"),
        ("OneHot", ([0], 2**60, [0, 1]), {}, "GB"),
        ("Compress", (X, [True] * 2), {"axis": 0}, "index 1 is out of range"),
        ("Unique", (X,), {"axis": 3}, "axis 3 is out of range"),
        ("ReverseSequence", (X, [2] * 4), {}, "4 lengths from 0 to 1"),
        ("Col2Im", (X, [9], [2]), {}, "the input must have the shape"),
        ("MaxUnpool", (X, np.full(X.shape, 99)), {"kernel_shape": [2]}, "index 99 is out of range"),
        ("LpPool", (X,), {"kernel_shape": [2], "p": 0}, "p=0 must be positive"),
    ],
)
def test_bad_input_is_explained(op, inputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *inputs, **attributes)
