"""Attention and normalisations that exporters spell out. Fusing them must change nothing."""

import numpy as np
import pytest

from .support import assert_agrees, assert_written_agrees, model, normal, steps_of

LOWEST = np.finfo(np.float32).min
NUMBERS = {"half": 0.5, "three": 3.0, "zero": 0.0, "lowest": LOWEST, "never": -np.inf, "small": -2.0}
HOLE = np.arange(20) % 7 != 3


def fed(body, feeds, opset=20, sized=False, **constants):
    ports = ", ".join(
        f"{'bool' if x.dtype == bool else 'float' if x.dtype.kind == 'f' else 'int64'}"
        f"[{','.join(str(size) if sized else '?' for size in x.shape)}] {name}"
        for name, x in feeds.items()
    )
    return model(f"({ports}) => (float[] y)", body, opset, **constants)


def attention_steps(body, opset=20, **feeds):
    feeds = {"q": normal(2, 4, 5, 8), "k": normal(2, 4, 20, 8), "v": normal(2, 4, 20, 12)} | feeds
    session = assert_agrees(fed(body, feeds, opset, **NUMBERS), feeds, 1e-5)
    return steps_of(session, feeds)


FLIP = "t = Transpose<perm=[0,1,3,2]>(k)"
PRODUCT = f"{FLIP} p = MatMul(q, t)"
END = "w = Softmax(s) y = MatMul(w, v)"
GUARDED_END = "w = Softmax(s) n = IsNaN(w) g = Where(n, zero, w) y = MatMul(g, v)"


@pytest.mark.parametrize(
    "scores",
    [
        f"{FLIP} s = MatMul(q, t)",
        f"{PRODUCT} s = Add(p, m)",
        f"{PRODUCT} b = Add(p, bias) s = Add(b, m)",
        f"{PRODUCT} d = Div(p, three) s = Add(m, d)",
        f"{PRODUCT} d = Mul(small, p) s = Where(seen, d, lowest)",
        f"{PRODUCT} d = Where(seen, small, p) s = Add(d, m)",
        f"{FLIP} a = Mul(q, half) b = Mul(t, half) p = MatMul(a, b) s = Add(p, m)",
    ],
)
def test_the_forms_of_attention_are_one_step(scores):
    mask = np.where(HOLE, normal(2, 1, 5, 20), np.float32(-np.inf))
    assert attention_steps(f"{scores} {END}", m=mask, seen=HOLE, bias=normal(4, 5, 20)) == ["Attend"]


@pytest.mark.parametrize("end", [END, GUARDED_END])
@pytest.mark.parametrize("value", [-np.inf, LOWEST, np.nan])
def test_a_row_that_is_all_masked_stays_as_it_was_written(value, end):
    mask = np.zeros((5, 20), np.float32)
    mask[2] = value
    assert attention_steps(f"{PRODUCT} s = Add(p, m) {end}", m=mask) == ["Attend"]


@pytest.mark.parametrize(
    "shapes",
    [
        {"q": (1, 4, 5, 8), "k": (2, 1, 20, 8), "v": (20, 12)},
        {"q": (1, 8), "m": (2, 1, 3, 20)},
        {"k": (2, 4, 1, 8), "m": (20,)},
        {"m": (5, 1)},
    ],
    ids=str,
)
def test_every_operand_of_attention_may_broadcast(shapes):
    feeds = {name: normal(*shape) for name, shape in ({"m": (5, 20)} | shapes).items()}
    assert "Softmax" not in attention_steps(f"{PRODUCT} s = Add(p, m) {END}", **feeds)


@pytest.mark.parametrize(
    "body",
    [
        f"{PRODUCT} w = Softmax<axis=2>(p) y = MatMul(w, v)",
        f"{PRODUCT} w = Softmax(p) n = IsNaN(w) g = Where(n, half, w) y = MatMul(g, v)",
        f"{PRODUCT} w = Softmax(p) o = MatMul(w, v) r = ReduceMax(w) y = Add(o, r)",
        f"{PRODUCT} s = Div(three, p) {END}",
    ],
)
def test_what_only_looks_like_attention_is_left(body):
    assert "Softmax" in attention_steps(body)


@pytest.mark.parametrize(
    "end", [f"t = Transpose<perm=[0,1,3,2]>(kr) s = MatMul(q, t) {END[:-2]}vr)", "y = Attention(q, kr, vr)"]
)
@pytest.mark.parametrize(("spread", "copies"), [((2, 2, 1, 20, 8), False), ((2, 1, 2, 20, 8), True)])
def test_repeated_heads_are_not_copied(spread, copies, end):
    body = " ".join(f"{x}e = Expand({x}, wide) {x}r = Reshape({x}e, joined)" for x in "kv")
    feeds = {"k": normal(*spread), "v": normal(*spread, seed=1), "q": normal(2, 4, 5, 8)}
    source = fed(f"{body} {end}", feeds, 23, wide=[2, 2, 2, 1, 1], joined=[2, 4, -1, 8])
    assert ("copy" in steps_of(assert_agrees(source, feeds), feeds)) == copies


def normalization_steps(body, x=None, **constants):
    feeds = {"x": normal(6, 6, 6) + 3 if x is None else x}
    constants = {"two": 2.0, "one": 1.0, "epsilon": 0.1, "gain": (6,), "shift": (6,)} | constants
    source = fed(body, feeds, 17, sized=True, **constants)
    assert_written_agrees(source, feeds)
    return steps_of(assert_agrees(source, feeds), feeds)


def layer_norm(first="axes=[-1]", second="axes=[2]"):
    return f"""m = ReduceMean<{first}>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<{second}>(p)
        e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r) g = Mul(gain, n) y = Add(g, shift)"""


def test_layer_normalization_is_one_step():
    assert normalization_steps(layer_norm()) == ["LayerNormalization"]


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        (layer_norm("axes=[-1], keepdims=0", "axes=[-1], keepdims=0"), {}),
        (layer_norm("axes=[0]", "axes=[0]"), {}),
        (layer_norm("axes=[1]"), {}),
        (layer_norm(second="axes=[1,2]"), {}),
        (layer_norm(), {"two": 4.0}),
        (layer_norm(), {"epsilon": np.linspace(1, 2, 6)}),
    ],
)
def test_what_only_looks_like_layer_normalization_is_left(body, constants):
    assert "LayerNormalization" not in normalization_steps(body, **constants)


def test_a_gain_along_another_axis_stays_apart():
    assert normalization_steps(layer_norm(), gain=(6, 1))[-3:] == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize(
    "division", ["n = Div(x, r)", "i = Reciprocal(r) n = Mul(x, i)", "i = Div(one, r) n = Mul(i, x)"]
)
def test_rms_normalization_is_one_step(division):
    body = f"""p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, epsilon) r = Sqrt(e)
        {division} y = Mul(n, gain)"""
    assert normalization_steps(body) == ["RMSNormalization"]


@pytest.mark.parametrize(("cubic", "is_fused"), [(0.044715, True), (0.05, False)])
def test_approximate_gelu(cubic, is_fused):
    body = """h = Mul(x, half) p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) u = Mul(s, slope)
        t = Tanh(u) g = Add(t, one) y = Mul(h, g)"""
    steps = normalization_steps(
        body, normal(6, 6), cubic=cubic, slope=np.sqrt(2 / np.pi), half=0.5, three=3.0
    )
    assert (steps == ["Gelu"]) == is_fused
