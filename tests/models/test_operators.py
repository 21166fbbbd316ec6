"""Operators against ONNX Runtime, on every layout that a model can hand them."""

import itertools

import numpy as np
import pytest

from uif_native.onnx import InferenceSession

from .support import assert_agrees, model, normal, unary_model

CONSTANTS = {
    **{
        "w": (6, 6, 3, 3),
        "mix": (6, 6, 1, 1),
        "twice": (12, 6, 1, 1),
        "b": (6,),
        "row": (8,),
        "slope": (6, 1, 1),
    },
    **{
        "matrix": (8, 3),
        "positive": np.arange(1.0, 7),
        "two": 2.0,
        "three": 3.0,
        "scales": [1, 1, 1.7, 0.6],
        "last": [1, 2.0, 1, 3],
    },
    **{"sizes": [2, 6, 9, 5], "pads": [0, 1, 2, -1, 1, 0, 3, 4], "around": [0, 0, 2, 1, 0, 0, 1, 3]},
    **{
        "starts": [-1, 1],
        "ends": [-99, 7],
        "axes": [1, 3],
        "steps": [-2, 3],
        "spatial": [2, 3],
        "picks": [[3, -1]],
    },
    **{"shape": [0, 3, -1, 8], "repeats": [1, 2, 1, 3], "grow": [3, 1, 1, 1, 1]},
}
LAYOUTS = {
    "as fed": "v = Identity(x)",
    "channels last": "v = Conv(x, mix)",
    "a slice of channels": "c = Conv(x, twice) unused, v = Split<axis=1, num_outputs=2>(c)",
    "scrambled": "t = Transpose<perm=[3,1,0,2]>(x) f = Flatten<axis=4>(t) s = Shape(t)"
    " r = Reshape(f, s) v = Transpose<perm=[2,1,3,0]>(r)",
}
OPERATIONS = [
    'y = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(v, w, b)',
    "y = Conv<dilations=[2,1], pads=[0,1,2,3]>(v, w)",
    "y = ConvTranspose<strides=[2,3], pads=[0,1,2,0], output_padding=[1,2], dilations=[2,1]>(v, w, b)",
    'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(v, w, b)',
    'y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER", group=3>(v, w)',
    "y = ConvTranspose<strides=[2,2], output_shape=[10,16]>(v, w, b)",
    "y = MatMul(v, matrix)",
    "u = Transpose<perm=[0,1,3,2]>(v) y = MatMul(v, u)",
    "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], dilations=[1,2], ceil_mode=1>(v)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(v)",
    'y = AveragePool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_LOWER">(v)',
    "y = GlobalAveragePool(v)",
    "y = GlobalMaxPool(v)",
    "y = BatchNormalization(v, b, b, b, positive)",
    "y = InstanceNormalization(v, b, positive)",
    "y = GroupNormalization<num_groups=2>(v, b, positive)",
    "y = LayerNormalization(v, row, row)",
    "y = LayerNormalization<axis=1>(v, slope)",
    "y = LRN<size=3, alpha=0.5>(v)",
    *(f"y = {op}<axis={axis}>(v)" for op in ("Softmax", "LogSoftmax") for axis in (0, 1, -1)),
    *(
        f"y = {op}(v)"
        for op in ("Gelu", "Elu", "Selu", "Mish", "Softplus", "Exp", "Erf", "Abs", "ReduceMean")
    ),
    *(f"y = {op}(v, {other})" for op in ("Sub", "Div", "Max", "PRelu") for other in ("slope", "row", "x")),
    *(
        f"y = {op}<keepdims=0>(v, {axes})"
        for op in ("ReduceMean", "ReduceMax")
        for axes in ("axes", "spatial")
    ),
    "y = Pow(v, two)",
    "y = Pow(v, three)",
    "a = Abs(v) q = Cast<to=2>(a) y = Cast<to=1>(q)",
    "y = LRN<size=5, alpha=0.5, beta=0.6>(v)",
    "y = Slice(v, starts, ends, axes, steps)",
    "y = Gather<axis=2>(v, picks)",
    "y = Reshape(v, shape)",
    "y = Tile(v, repeats)",
    "y = Expand(v, grow)",
    "y = Concat<axis=-1>(v, x, v)",
    "j = Concat<axis=1>(v, x) y = DepthToSpace<blocksize=2>(j)",
    'j = Concat<axis=1>(v, x) y = DepthToSpace<blocksize=2, mode="CRD">(j)',
    "y = Pad(v, pads, two)",
    *(f'y = Pad<mode="{mode}">(v, around)' for mode in ("reflect", "edge", "wrap")),
    "y = Resize(v, , last)",
    'y = Resize<mode="linear", antialias=1, exclude_outside=1>(v, , , sizes)',
    *(
        f'y = Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">(v, , {target})'
        for mode, target in (("nearest", "scales"), ("linear", "scales"), ("cubic", ", sizes"))
        for coordinates in ("half_pixel", "asymmetric", "align_corners")
    ),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_in_every_layout(operation):
    for layout in LAYOUTS.values():
        constants = {name: value for name, value in CONSTANTS.items() if name in layout + operation}
        assert_agrees(unary_model(f"{layout}\n{operation}", 21, **constants), {"x": normal(2, 6, 5, 8)})


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(v)"),
        (9, "y = Clip<min=-0.5>(v)"),
        (9, "y = Pad<pads=[0,1,0,1,0,0,2,0], value=1.5>(v)"),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(v)"),
        (9, "unused, y = Split<axis=1, split=[2,4]>(v)"),
        (9, 'y = Upsample<mode="linear">(v, up)'),
        (10, "y = Resize(v, scales)"),
    ],
)
def test_older_forms(opset, body):
    assert_agrees(
        unary_model(f"v = Conv(x, mix) {body}", opset, up=[1, 1, 2, 1.5], **CONSTANTS),
        {"x": normal(2, 6, 5, 8)},
    )


def test_an_empty_batch():
    body = "c = Conv(x, w) p = GlobalMaxPool(c) g = GlobalAveragePool(p) f = Flatten(g) y = Softmax(f)"
    assert run(unary_model(body, **CONSTANTS), np.zeros((0, 6, 5, 8))).shape == (0, 6)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["int8", "uint8"], repeat=2)))
def test_integer_products_are_exact_past_float32(left, right):
    rng = np.random.default_rng(0)
    x, w = (np.iinfo(kind).max - rng.integers(0, 9, (3, 2000)).astype(kind) for kind in (left, right))
    x_zero, w_zero = (
        np.array(np.iinfo(left).min + 1, left),
        (np.iinfo(right).min + np.arange(3)).astype(right),
    )
    expected = (x.astype(np.int64) - x_zero) @ (w.astype(np.int64) - w_zero[:, None]).T
    assert expected.min() > 2**24
    signature, zeros = f"({left}[] x) => (int32[] y)", {"xz": x_zero, "wz": w_zero}
    product = InferenceSession(model(signature, "y = MatMulInteger(x, w, xz, wz)", w=w.T, **zeros))
    np.testing.assert_array_equal(product.run(None, {"x": x})[0], expected)
    conv = InferenceSession(
        model(signature, "y = ConvInteger<pads=[1,0]>(x, w, xz, wz)", w=w[..., None], **zeros)
    )
    np.testing.assert_array_equal(
        conv.run(None, {"x": x[..., None]})[0], np.stack([0 * expected, expected], -1)
    )


def run(source, x):
    return InferenceSession(source).run(None, {"x": np.array(x, np.float32)})[0]


def test_conv_without_attributes_and_with_weights_that_are_fed():
    session = InferenceSession(model("(float[1,1,3] x, float[1,1,2] w) => (float[] y)", "y = Conv(x, w)"))
    for w, expected in (([1, 10], [21, 32]), ([2, 0], [2, 4])):
        assert session.run(None, {"x": [[[1, 2, 3]]], "w": [[w]]})[0].tolist() == [[expected]]


def test_clip_without_a_minimum():
    assert run(unary_model("y = Clip(x, , six)", six=6.0), [-1, 7]).tolist() == [-1, 6]


def test_reduce_mean_takes_axes_both_ways():
    for source in (
        unary_model("y = ReduceMean<axes=[1]>(x)", 17),
        unary_model("y = ReduceMean(x, a)", 18, a=[1]),
    ):
        assert run(source, [[1, 3], [5, 9]]).tolist() == [[2], [7]]


def test_ceil_mode_starts_no_window_in_the_padding():
    source = unary_model("y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)")
    assert run(source, [[[1, 2, 3, 4, 5]]]).tolist() == [[[1, 3, 5]]]


def test_a_zero_pad_is_not_folded_into_max_pool():
    source = unary_model("p = Pad(x, pads) y = MaxPool<kernel_shape=[2]>(p)", pads=[0, 0, 1, 0, 0, 1])
    assert run(source, [[[-1, -2]]]).tolist() == [[[0, -1, 0]]]
