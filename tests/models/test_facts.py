"""What the graph says of shapes is folded into constants, so it must hold in every run."""

import numpy as np
import pytest

import uif_native as uif
from uif_native._formats.onnx.reader import read

from .support import model, normal, reference, unary_model

NUMBERS = {"first": [0], "second": [1], "third": [2], "rest": [-1], "zero": 0, "one": 1}


@pytest.mark.parametrize("length", [0, 2])
def test_a_size_that_turns_out_to_be_0_makes_reshape_copy_an_axis(length):
    body = """s = Shape(x) n = Gather(s, second) t = Concat<axis=0>(n, rest) r = Reshape(x, t)
        y = Shape(r)"""
    source = model("(float[4,N,3] x) => (int64[] y, float[] r)", body, **NUMBERS)
    x = normal(4, length, 3)
    ours = uif.load(source)
    assert ours(x)[0].tolist() == ([2, 12] if length else [4, 0]) == reference(source, {"x": x})[0].tolist()
    assert ours.outputs[1].shape == (None, None)


def test_reshape_keeps_a_size_that_is_0_only_where_the_axis_is():
    body = "s = Shape(x) n = Gather(s, first) m = Add(n, n) t = Concat<axis=0>(m, rest) y = Reshape(x, t)"
    source = model("(float[N,4,3] x) => (float[] y)", body, **NUMBERS)
    assert uif.load(source).outputs[0].shape == (None, 6)


def test_a_sum_too_long_to_follow_may_still_be_negative():
    body = ["s = Shape(x) t0 = Gather(s, zero)"]
    for place in range(1, 9):
        body.append(f"s{place} = Shape(x{place}) n{place} = Gather(s{place}, zero)")
        body.append(f"t{place} = Sub(t{place - 1}, n{place})")
    body.append("r = Range(zero, t8, one) n = Size(r) y = Sub(n, t8)")
    names = ["x", *(f"x{place}" for place in range(1, 9))]
    signature = f"({', '.join(f'float[N] {name}' for name in names)}) => (int64[] y)"
    assert uif.load(model(signature, " ".join(body), **NUMBERS))(*[normal(1)] * 9) == 7


def test_a_size_that_wraps_round_is_not_followed():
    body = "n = Size(x) m = Mul(n, big) c = Cast<to=6>(m) d = Cast<to=7>(c) y = Sub(m, d)"
    assert uif.load(model("(float[N] x) => (int64[] y)", body, big=2**32))(normal(3)) == 3 * 2**32


def test_only_short_vectors_are_followed():
    body = "v0 = Shape(x) " + " ".join(f"v{n + 1} = Concat<axis=0>(v{n}, v{n})" for n in range(16))
    (output,) = read(model("(float[N] x) => (int64[] v16)", body))[0].graph.outputs
    assert (output.shape, output.elements) == ((2**16,), None)


@pytest.mark.parametrize(("left", "zero_point"), [((3, 4), [1, 2, 3]), ((3, 4), 5), ((4,), [5])])
def test_zero_points_whose_shapes_are_known_only_in_the_run(left, zero_point):
    a, w = np.arange(np.prod(left), dtype=np.uint8).reshape(left), np.arange(8, dtype=np.uint8).reshape(4, 2)
    zero_point = np.array(zero_point, np.uint8)
    source = model("(uint8[] a, uint8[] z) => (int32[] y)", "y = MatMulInteger(a, w, z)", w=w)
    expected = (a.T.astype(np.int32) - zero_point).T @ w
    np.testing.assert_array_equal(uif.load(source)(a, zero_point), expected, strict=True)


def test_a_faulty_weight_in_an_untaken_branch():
    body = """y = If(c) <then_branch = g () => (float[] r) { r = Neg(x) }, else_branch = g () => (float[] r) {
        d = DequantizeLinear(q, s) t = Transpose<perm=[0,0]>(d) r = Add(x, t) }>"""
    source = model("(float[2] x, bool c) => (float[] y)", body, q=np.ones((2, 2), np.int8), s=0.5)
    ours = uif.load(source)
    assert ours([1, 2], True).tolist() == [-1, -2]
    with pytest.raises(ValueError, match="not an order"):
        ours([1, 2], False)


@pytest.mark.filterwarnings("error")
def test_a_scale_that_would_overflow_the_weights_stays_apart():
    source = unary_model("p = MatMul(x, w) y = Mul(p, s)", w=[[2.0**100], [1]], s=2.0**100)
    assert uif.load(source)([[0, 1]]).tolist() == [[2.0**100]]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Slice<axes=[0]>(x)", 9, "Slice node 'y': .*starts"),
        ("y = Pad<value=1.0>(x)", 10, "Pad node 'y': .*pads"),
        ('y = Resize(x, "")', 10, "node 'y': .*scales"),
        ("y = Conv(x, scalar)", 18, r"Conv node 'y': weights of shape \(\)"),
        ("t = Tile(x, huge) u = Tile(t, huge) y = Slice(u, first, rest)", 18, "GB"),
    ],
)
def test_a_damaged_model_gets_a_clear_error(body, opset, message):
    constants = {**NUMBERS, "scalar": 1.0, "huge": [2**62, 1, 1]}
    with pytest.raises(ValueError, match=message):
        uif.load(model("(float[1,1,2] x) => (float[] y)", body, opset, **constants))
