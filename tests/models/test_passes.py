"""Each pass alone: what it rewrites, what it must leave, and that the model's results stay right."""

import numpy as np
import pytest

from uif_native._graph.ops import chains
from uif_native._graph.passes import PASSES, activations, layers, layout, quantized, simplify
from uif_native.onnx import InferenceSession
from uif_native.onnx._reader import read_graph

from .support import assert_agrees, normal, plan_of, steps_of, unary_model

X = {"x": normal(2, 4, 6, 6)}
CONV = "c = Conv<pads=[1,1,1,1]>(x, w, b)\n"
CONSTANTS = {
    **{
        "w": (4, 4, 3, 3),
        "b": (4,),
        "wide": (4, 4, 6, 6),
        "grouped": (4, 2, 3, 3),
        "matrix": (6, 6),
        "stack": (4, 6, 2),
        "widen": (24, 4, 1, 1),
        "each": (24, 1, 3, 3),
        "four": (4, 1, 3, 3),
        "narrow": (4, 24, 1, 1),
        "row": (6,),
    },
    **{"channel": (4, 1, 1), "deep": (1, 1, 4, 1, 1), "variance": np.arange(1.0, 5), "endless": np.inf},
    **{"zero": 0.0, "half": 0.5, "one": 1.0, "root2": 2**0.5, "six": 6.0},
    **{
        "spatial": [0, 0, 1, 0, 0, 0, 2, 1],
        "batch": [1, 0, 0, 0, 0, 0, 0, 0],
        "crop": [0, 0, -1, 0, 0, 0, 0, 0],
    },
    **{"s": 2.0**-5, "t": 2.0**-2, "z": np.int8(3), "u": np.uint8(100), "lowest": np.int8(-128)},
    **{
        "qw": (normal(4, 4, 1, 1) * 30).astype(np.int8),
        "ws": 2.0 ** -np.arange(4, 8),
        "wz": np.zeros(4, np.int8),
    },
}


def operators(graph):
    return " ".join(node.op for node in graph.nodes() if node.op != "Identity")


def check(one_pass, body, expected):
    """`expected` is the operators that remain, or None if the pass must change nothing."""
    source = unary_model(body, **CONSTANTS)
    graph = read_graph(source, None)
    for earlier in PASSES[: PASSES.index(one_pass)]:
        earlier(graph)
    before = operators(graph)
    one_pass(graph)
    assert operators(graph) == (before if expected is None else expected)
    assert expected != before
    return assert_agrees(source, X)


def test_expand():
    check(simplify.expand, "y = Sum(x, x, x)", "Add Add")


def test_skip_identities():
    graph = read_graph(unary_model("a = Identity(x) b = Identity(a) y = Neg(b)"), None)
    simplify.skip_identities(graph)
    assert [(node.op, node.inputs) for node in graph.nodes()] == [("Neg", ["x"])]


def test_fold_constants():
    check(simplify.fold_constants_but_dequantization, "a = Neg(channel) c = Exp(a) y = Mul(x, c)", "Mul")
    body = "d = DequantizeLinear<axis=0>(qw, ws) r = ReduceMean(d) y = Mul(x, r)"
    check(simplify.fold_constants_but_dequantization, body, None)
    check(simplify.fold_constants, body, "Mul")


@pytest.mark.parametrize(("second", "expected"), [("0,3,1,2", "Neg"), ("1,0,2,3", "Transpose Neg")])
def test_cancel_transposes(second, expected):
    body = f"a = Transpose<perm=[0,2,3,1]>(x) c = Transpose<perm=[{second}]>(a) y = Neg(c)"
    check(layout.cancel_transposes, body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Conv(x, w)", "Layer"),
        ("y = MatMul(x, matrix)", "Layer"),
        ("d = DequantizeLinear<axis=0>(qw, ws) y = Conv(x, d)", "Layer"),
        ("d = DequantizeLinear<axis=1>(qw, ws) y = Conv(x, d)", "Layer"),
        ("y = Conv(x, x)", None),
        ("y = MatMul(x, stack)", None),
    ],
)
def test_make_layers(body, expected):
    check(layers.make_layers, body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (CONV + "y = BatchNormalization(c, b, b, b, variance)", "Layer"),
        ("c = ConvTranspose<group=2>(x, grouped) y = BatchNormalization(c, b, b, b, variance)", "Layer"),
        (CONV + "m = Mul(channel, c) s2 = Sub(m, channel) d = Div(s2, six) y = Add(d, half)", "Layer"),
        ("c = MatMul(x, matrix) y = Add(c, row)", "Layer"),
        ("c = MatMul(x, matrix) y = BatchNormalization(c, b, b, b, variance)", None),
        (CONV + "y = Add(c, row)", None),
        (CONV + "y = Mul(c, deep)", None),
        (CONV + "y = Sub(channel, c)", None),
        (CONV + "y = Mul(c, endless)", None),
        (CONV + "m = Mul(c, channel) y = Max(m, c)", None),
    ],
)
def test_fold_scales_and_shifts(body, expected):
    check(layers.fold_scales_and_shifts, body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("p = Pad(x, spatial) y = Conv<pads=[1,0,0,1], strides=[2,1]>(p, w)", "Layer"),
        ("p = Pad(x, spatial, one) y = Conv(p, w)", None),
        ('p = Pad<mode="edge">(x, spatial) y = Conv(p, w)', None),
        ("p = Pad(x, batch) y = Conv(p, w)", None),
        ("p = Pad(x, crop) y = Conv(p, w)", None),
        ('p = Pad(x, spatial) y = Conv<auto_pad="SAME_UPPER">(p, w)', None),
        ("p = Pad(x, spatial) y = ConvTranspose(p, w)", None),
    ],
)
def test_fuse_padding(body, expected):
    check(layers.fuse_padding, body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (CONV + "y = Add(x, c)", "Layer"),
        (CONV + "g = GlobalAveragePool(x) y = Add(c, g)", "GlobalAveragePool Layer"),
        ("c = Conv(x, wide) a = Add(c, x) y = Relu(a)", "Layer Activation"),  # The residual is the larger.
        (CONV + "a = Add(c, x) y = Add(a, x)", "Layer Add"),
        (CONV + "y = Add(c, c)", None),
        (CONV + "r = Relu(c) y = Add(r, x)", None),
    ],
)
def test_fuse_residuals(body, expected):
    check(layers.fuse_residuals, body, expected)


GATE = "d = Div(x, root2) e = Erf(d) g = Add(e, one)\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Clip(x, zero, half)", "Activation"),
        ("y = Clip(x, one, half)", "Activation"),
        ("g = Sigmoid(x) y = Mul(g, x)", "Activation"),
        ("g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)", "Activation"),
        (GATE + "m = Mul(x, g) y = Mul(m, half)", "Activation"),
        (GATE + "m = Mul(half, g) y = Mul(x, m)", "Activation"),
        (GATE + "m = Mul(x, g) y = Mul(m, six)", None),
        ("g = HardSigmoid(x) y = Mul(x, g)", None),
        ("g = Sigmoid(x) n = Neg(x) y = Mul(g, n)", None),
    ],
)
def test_recognize_activations(body, expected):
    check(activations.recognize_activations, body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        *(
            (f"{CONV} y = {op}(c)", "Layer")
            for op in ("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh")
        ),
        ("a = Mul(x, channel) y = Relu(a)", "Mul"),
        ("a = InstanceNormalization(x, b, b) y = LeakyRelu(a)", "InstanceNormalization"),
        (CONV + "r = Relu(c) y = Tanh(r)", "Layer Activation"),
        (CONV + "r = Relu(c) y = Sub(r, c)", None),
        (CONV + "y = Elu(c)", None),
    ],
)
def test_fuse_activations(body, expected):
    check(activations.fuse_activations, body, expected)


# Scales are powers of two, so the float32 reference is exact and even ties must agree.
DEQUANTIZED = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)\n"
WEIGHTS = "k = DequantizeLinear<axis=0>(qw, ws, wz) c = Conv(d, k)\n"


def between_quantizers(body, parameters="t, u"):
    return f"{DEQUANTIZED} {body} o = QuantizeLinear(r, {parameters}) y = DequantizeLinear(o, {parameters})"


@pytest.mark.parametrize(
    ("body", "parameters", "expected"),
    [
        ("r = MaxPool<kernel_shape=[2,2]>(d)", "s, z", "MaxPool"),
        ("r = Flatten(d)", "t, u", "Lookup Flatten"),
        ("r = Pad(d, spatial)", "s, z", "Pad"),
        (
            "r = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1], count_include_pad=1>(d)",
            "t, u",
            "AveragePool",
        ),
        ("a = Add(d, d) r = Relu(a)", "t, u", "QuantizedBinary"),
        ("r = Mul(d, d)", "t", "QuantizedBinary"),
        ("a = Relu(d) r = Tanh(a)", "s, z", "Lookup"),
        ("r = Concat<axis=1>(d, d)", "s, z", "Concat"),
        ("r = Pad(d, spatial, one)", "s, z", None),
        ("r = Add(d, x)", "s, z", None),
    ],
)
def test_stay_in_8_bits(body, parameters, expected):
    expected = expected and f"QuantizeLinear {expected} DequantizeLinear"
    check(quantized.stay_in_8_bits, between_quantizers(body, parameters), expected)


@pytest.mark.parametrize("body", ["r = Identity(c)", "a = Add(c, d) r = Relu(a)"])
def test_quantize_layers(body):
    session = check(
        quantized.quantize_layers, between_quantizers(WEIGHTS + body), "QuantizeLinear Layer DequantizeLinear"
    )
    assert plan_of(session, X).steps[1].algorithm().endswith("int8")


def test_a_quantizer_that_acts_as_a_relu_is_kept():
    body = WEIGHTS + "p = QuantizeLinear(c, s, lowest) e = DequantizeLinear(p, s, lowest) r = Add(e, d)"
    check(
        quantized.quantize_layers,
        between_quantizers(body),
        "QuantizeLinear Layer QuantizedBinary DequantizeLinear",
    )


@pytest.mark.parametrize(
    ("body", "chosen"), [("a = Sub(x, channel) y = Conv(a, w)", {"x"}), ("y = MatMul(x, matrix)", set())]
)
def test_choose_input_layouts(body, chosen):
    assert check(layout.choose_input_layouts, body, None)._runner.graph.channels_last_inputs == chosen


def bottleneck(depthwise="pads=[1,1,1,1]", project="strides=[1,1]", last="y = Relu(p)"):
    return f"""
        e = Conv(x, widen) r = Relu(e) d = Conv<group=24, {depthwise}>(r, each) h = Tanh(d)
        p = Conv<{project}>(h, narrow, b) {last}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (bottleneck(), "Chain"),
        (bottleneck(depthwise='auto_pad="SAME_UPPER"'), "Chain"),
        (bottleneck(last="y = Conv(p, w)"), "Chain Layer"),
        (bottleneck(last="m = ReduceMean(h) y = Mul(p, m)"), "Chain Layer ReduceMean Mul"),
        (
            CONV + "d = Conv<group=4>(c, four) e = Conv(d, widen) y = Conv<group=24>(e, each)",
            "Chain Layer",
        ),
        ("c = Conv(x, wide) y = Conv<group=4, pads=[1,1,1,1]>(c, four)", None),
        ("d = Conv<group=4, pads=[1,1,1,1]>(x, four) a = Add(d, x) y = Conv(a, widen)", None),
        ("e = Conv(x, widen) y = Conv(e, narrow)", None),
    ],
)
def test_fuse_chains(body, expected):
    check(layers.fuse_chains, body, expected)


@pytest.mark.parametrize(
    "body",
    [
        bottleneck(last="y = Add(p, x)"),
        bottleneck(last="a = Add(p, x) y = Concat<axis=1>(x, a)"),
        bottleneck(last="m = GlobalAveragePool(x) y = Add(p, m)"),
        bottleneck("pads=[0,0,1,1], strides=[2,2]"),
        bottleneck('auto_pad="SAME_LOWER", strides=[2,2]', project="strides=[2,1], pads=[1,0,0,0]"),
        bottleneck("pads=[2,0,3,1], dilations=[2,1]"),
        bottleneck("pads=[1,0,1,0], strides=[4,1]"),
        bottleneck("pads=[20,0,20,0]"),
        "c = Conv<pads=[1,1,1,1]>(x, w) d = Conv<group=4>(c, four) y = Conv(d, widen)",
    ],
)
@pytest.mark.parametrize("batch", [1, 6])
def test_chains_give_the_same_bits_in_any_strips(body, batch, monkeypatch, variant, set_threads):
    source, feed = unary_model(body, **CONSTANTS), {"x": normal(batch, 4, 53, 90)}
    results = set()
    # All at once, by images, by rows, and the least; then by bands of rows, and with too few rows for those.
    for budget, threads in ((10**9, 1), (2_000_000, 1), (200_000, 1), (1, 1), (0, 2), (200_000, 4), (1, 19)):
        monkeypatch.setattr(chains, "STRIP_BYTES", budget)
        set_threads(threads)
        results.add(assert_agrees(source, feed).run(None, feed)[0].tobytes())
    assert len(results) == 1


def test_very_wide_rows_are_not_chained():
    session = InferenceSession(unary_model(bottleneck(), **CONSTANTS))
    assert len(steps_of(session, {"x": normal(1, 4, 3, 3000)})) == 1
    assert len(steps_of(session, {"x": normal(1, 4, 3, 30_000)})) == 3


def test_an_error_in_a_chain_names_its_own_layer():
    session = InferenceSession(unary_model(bottleneck("strides=[1,1]"), **CONSTANTS))
    with pytest.raises(ValueError, match=r"^Conv node 'd', given float32\[1, 24, 2, 2\]: the kernel"):
        session.run(None, {"x": normal(1, 4, 2, 2)})


def test_a_profile_shows_each_layer_of_a_chain():
    feed = normal(1, 4, 20, 20)
    rows = assert_agrees(unary_model(bottleneck(), **CONSTANTS), {"x": feed})._runner.profile([feed], 2)
    assert [(row.name, row.op, row.algorithm, row.flops) for row in rows] == [
        ("e", "Conv+relu", "pointwise", 2 * 400 * 24 * 4),
        ("d", "Conv+tanh", "depthwise", 2 * 400 * 24 * 9),
        ("p", "Conv+relu", "pointwise", 2 * 400 * 24 * 4),
    ]
    assert all(row.seconds > 0 for row in rows)


def test_pack_layers_lets_go_of_the_weights():
    graph = check(layers.pack_layers, CONV + "y = Relu(c)", None)._runner.graph
    assert not graph.constants
    assert graph.nodes()[0].attributes["layer"].weights is None


@pytest.mark.parametrize(
    ("body", "copies"),
    [
        ("r = Relu(c) y = Concat<axis=1>(c, r)", 0),
        ("r = Relu(c) j = Concat<axis=1>(c, r) n = Tanh(j) y = Concat<axis=1>(n, j)", 0),
        ("e = Conv<pads=[1,1,1,1]>(c, w) a = Add(e, c) y = Concat<axis=1>(a, c, x)", 1),
        ("y = Concat<axis=1>(c, c)", 1),
        ("r = Relu(c) j = Concat<axis=1>(c, r) k = Concat<axis=1>(r, c) y = Sub(j, k)", 2),
        ("r = Relu(c) y = Concat<axis=2>(c, r)", 2),
    ],
)
def test_concatenated_tensors_are_computed_in_place(body, copies):
    assert steps_of(assert_agrees(unary_model(CONV + body, **CONSTANTS), X), X).count("copy") == copies
