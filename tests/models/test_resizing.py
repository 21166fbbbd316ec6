"""Resize and Pad, where they are more than the usual."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from uif_native.onnx import InferenceSession

from .nodes import check_node, integers, run_node
from .support import assert_agrees, assert_close, assert_written_agrees, model, normal, unary_model

HALF = Fraction(1, 2)
POSITIONS = {
    "half_pixel": lambda x, old, new, scale: (x + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda x, old, new, scale: (old - new / scale) / 2 + (x + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda x, old, new, scale: (x + HALF) / scale - HALF if new > 1 else 0,
    "tf_half_pixel_for_nn": lambda x, old, new, scale: (x + HALF) / scale,
    "align_corners": lambda x, old, new, scale: Fraction(x * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda x, old, new, scale: x / scale,
    "tf_crop_and_resize": lambda x, old, new, scale: (
        (old - 1) * (Fraction(1, 10) + Fraction(9, 10) * (Fraction(x, new - 1) if new > 1 else HALF))
    ),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}


def test_a_tie_is_decided_exactly_and_a_scale_means_its_decimal():
    assert run_node("Resize", np.arange(22), None, None, [13])[6] == 10
    assert run_node("Resize", normal(10, 10), None, np.float32([0.7, 0.7])).shape == (7, 7)


@pytest.mark.parametrize("coordinates", POSITIONS)
def test_the_nearest_cell_is_the_one_that_fractions_give(coordinates):
    for rounding, rounded in ROUNDINGS.items():
        attributes = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
        body = f"y = Resize<{attributes}>(x, r, s, n)"
        signature = "(int64[N] x, float[S] s, int64[T] n) => (int64[] y)"
        session = InferenceSession(model(signature, body, r=[0.1, 1.0]))
        for old in (2, 11, 14, 22, 26, 41):
            cases = [([], [new], Fraction(new, old)) for new in (1, 13, 19, 23, 46)]
            cases += [([float(x)], [], x) for x in map(Fraction, ("0.6", "0.7", "1/3", "1.2", "1.3"))]
            for scales, sizes, scale in cases:
                (y,) = session.run(None, {"x": np.arange(old), "s": np.float32(scales), "n": np.int64(sizes)})
                exact = [rounded(POSITIONS[coordinates](x, old, len(y), scale)) for x in range(len(y))]
                assert y.tolist() == np.clip(exact, 0, old - 1).tolist(), (rounding, old, scale)


def test_axes_longer_than_a_table():
    x, size = normal(1, 2, 1, 50_000), 150_001
    nearest = run_node(
        "Resize",
        x,
        None,
        None,
        [1, 2, 2, size],
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    np.testing.assert_array_equal(nearest, x.repeat(2, 2)[..., np.arange(size) * 50_000 // size])
    assert_agrees(unary_model('y = Resize<mode="linear">(x, , s)', s=[1, 1, 2, 2.0]), {"x": x})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_and_resize(mode):
    regions = [[0.13, 0.27, 0.83, 0.67], [-0.33, 0.91, 1.41, -0.23], [1.5, 0, 2.5, 1]]
    for region, sizes in itertools.product(regions, ([6, 7], [1, 12])):
        attributes = f'mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize", axes=[2, 3]'
        body = f"y = Resize<{attributes}, extrapolation_value=9.0>(x, r, , n)"
        source, feeds = unary_model(body, r=region, n=sizes), {"x": normal(2, 3, 6, 7)}
        assert_close(
            InferenceSession(source).run(None, feeds)[0], ReferenceEvaluator(source).run(None, feeds)[0]
        )
    assert_written_agrees(source, feeds)
    with pytest.raises(ValueError, match="roi must be 2 finite numbers"):
        run_node("Resize", normal(3), None, None, [4], mode=mode, **CROP)


def test_a_quantized_crop_fills_with_the_real_value():
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        e = Resize<coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=2.0>(d, r, , n)
        p = QuantizeLinear(e, s, z) y = DequantizeLinear(p, s, z)"""
    source = unary_model(body, s=0.5, z=np.uint8(9), r=[0.0, 2.0], n=[3])
    assert InferenceSession(source).run(None, {"x": np.float32([1, -1])})[0].tolist() == [1, -1, 2]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_blend_of_integers_is_rounded_and_saturates(dtype, mode):
    limits = np.iinfo(dtype)
    x = np.where(integers(0, 2, 2, 5, 3), limits.max, limits.min).astype(dtype)
    y = run_node("Resize", x, None, None, [2, 9, 7], mode=mode)
    source = model("(double[] x) => (double[] y)", f'y = Resize<mode="{mode}">(x, , , n)', n=[2, 9, 7])
    (exact,) = ReferenceEvaluator(source).run(None, {"x": np.float64(x)})
    assert y.dtype == dtype
    # The evaluator's cubic weights have only float32's precision.
    assert (
        np.abs(y - exact.clip(limits.min, limits.max)).max() <= 0.501 + (mode == "cubic") * 1e-5 * limits.max
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_negative_pads(mode):
    for pads in ([-1, 2, 2, -3], [-2, -1, -1, 3], [0, -2, 0, -2], [1, -2, 1, -3]):
        check_node("Pad", normal(5, 7), pads, mode=mode, by_specification=True)


@pytest.mark.parametrize(
    ("mode", "pads", "expected"),
    [
        ("reflect", [2, -2], [3, 2, 1, 2]),
        ("reflect", [-5, 3], [2, 1]),
        ("reflect", [-3, 8], [4, 3, 2, 1, 2, 3, 4, 3, 2]),
        ("edge", [2, -5], [1]),
        ("edge", [-5, 3], [4, 4]),
        ("constant", [-5, 3], [0, 0]),
    ],
)
def test_a_border_may_come_from_cells_that_are_cropped(mode, pads, expected):
    assert run_node("Pad", [1, 2, 3, 4], pads, mode=mode).tolist() == expected
