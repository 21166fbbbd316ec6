import json

import numpy as np
import onnx
import pytest
from models import architectures as nets
from models.support import model, normal, reference, reference_session

import uif_native as uif
from uif_native._cli import main
from uif_native._feeds.stream import Sample
from uif_native._optimize.quantization.vitis import Vitis
from uif_native._optimize.spool import Spool
from uif_native._optimize.study import Study, _written
from uif_native.optimize import quantize

from ..support import ROOT, architecture, error_of, larger_feed, operators, relative_error
from ..test_random_networks import random_network
from .form import QDQ, Form
from .gallery import gallery

IMAGE = "(float[N,4,8,8] x) => (float[N,4,H,W] y)"
SAMPLES = normal(20, 4, 8, 8)
MIX = normal(4, 4, 1, 1) / 2
TWO = "a = Conv(x, w1) b = Conv(x, w2)"
# Each tensor's own best scale would break a limit. The body, and the sizes of w1, w2 and the bias.
STRAINED = {
    "tiny weights beside a bias": ("c = Conv(x, w1, bias)", 1e-7, 1, 1),
    "a tiny bias": ("a = Conv(x, w1, bias) c = LeakyRelu<alpha=0.1>(a)", 1, 1, 1e-7),
    "terms far apart": (f"{TWO} c = Add(a, b)", 1, 1e-4, 1),
    "terms that cancel": (f"{TWO} c = Sub(a, b)", 1, 1.0001, 1),
    "parts far apart": (f"{TWO} d = Concat<axis=2>(a, b) c = MaxPool<kernel_shape=[2,2]>(d)", 1, 1e-6, 1),
    "a gate of tiny values": ("a = Conv(x, w1) c = HardSwish(a)", 1e-5, 1, 1),
    "a gate of huge values": ("a = Conv(x, w1) c = HardSwish(a)", 1e3, 1, 1),
    "no weights": ("c = Conv(x, w1, bias)", 0, 1, 1),
}


def strained(name):
    body, first, second, bias = STRAINED[name]
    weights = {"w1": MIX * first, "w2": MIX * second, "bias": normal(4) * bias, "w3": MIX}
    return model(IMAGE, f"{body} y = Conv(c, w3)", **weights), SAMPLES


def vitis(source, samples, **options):
    """The result is valid ONNX, and keeps to AMD's rules."""
    result, report = quantize(source, samples, target="vitis", **options)
    onnx.checker.check_model(result, full_check=True)
    assert not Form(result).faults()
    return result, report


def test_a_relu_after_a_symmetric_layer_is_kept():
    source = model(
        "(float[1,1,1,2] x) => (float[1,1,1,2] y)", "a = Conv(x, w) y = Relu(a)", w=np.ones((1,) * 4)
    )
    x = np.float32([[[[-1, 1]]]])
    result, _ = vitis(source, x)
    assert reference(result, {"x": x})[0].ravel().tolist() == uif.load(result)(x).ravel().tolist() == [0, 1]
    assert Form(result).outline() == {(("Conv",), 2, ("Relu",)): 1}


@pytest.mark.parametrize("name", [build.__name__ for build in nets.INPUT_SHAPES])
def test_architectures(name):
    source, samples = architecture(name)
    result, report = vitis(source, samples)
    larger = larger_feed(samples)
    error = error_of(result, source, larger)
    assert 1e-3 < error < 0.15 and not report["kept_in_float"]
    assert report["opset"] == result.opset_import[0].version == (20 if "Gelu" in operators(result) else 17)
    engine = uif.load(result)
    for actual, expected in zip(engine.run(larger).values(), reference(result, larger), strict=True):
        assert relative_error(actual, expected) < error / 2
    layers = [x for x in engine.plan(larger["x"].shape) if x.operator.split("+")[0] in ("Conv", "MatMul")]
    assert layers and all("int8" in step.algorithm for step in layers)


def test_each_operator_is_written_as_the_device_computes_it():
    source, samples = gallery()
    result, report = vitis(source, samples)
    assert error_of(result, source, {"x": samples[:1]}) < 0.1 and not report["float_operators"]
    assert (result.ir_version, report["opset"]) == (8, 17)
    assert not {"Identity", "HardSwish", "BatchNormalization", "Split", "ReduceMean", "MatMul"} & {
        *operators(result)
    }
    assert Form(result).outline().keys() >= {
        (("Conv",), 2, ("LeakyRelu", round(26 / 256, 6))),
        (("Conv",), 2, ("Clip", 0, 6)),
        (("HardSigmoid", 0.166667), 1, ("Mul", 1.000122)),
        (("AveragePool",), 1, ("Mul", 63 / 64)),
        (("GlobalAveragePool",), 1, ("Mul", 1)),
        (("ConvTranspose",), 2, ("PRelu",)),
        (("Add",), 2, ("Relu",)),
        (("Gemm",), 2, ("Relu",)),
    }


@pytest.mark.parametrize("name", STRAINED)
def test_the_limits_on_shifts_are_met_at_little_cost(name):
    source, samples = strained(name)
    result, report = vitis(source, samples)
    assert not report["kept_in_float"]
    assert ("HardSigmoid" in report["float_operators"]) == name.startswith("a gate")
    if name != "terms that cancel":  # Nothing in 8 bits can keep their difference.
        assert error_of(result, source, {"x": samples}) < 0.06


def test_the_rules_notice_a_scale_that_is_wrong():
    result, _ = vitis(*gallery())
    form = Form(result)
    for op, place, scale, words in (
        ("Conv", 1, 2**-30, "cut shift"),
        ("Conv", 1, 0.3, "power of two"),
        ("Conv", 2, 2**20, "bias shift"),
        ("Concat", 0, 2**-9, "differ"),
        ("Sub", 0, 2**-20, "read shift"),
    ):
        node = form.makers[next(x for x in form.nodes if x.op_type == op).input[place]]
        form.stored["wrong"], right, node.input[1] = np.float32(scale), node.input[1], "wrong"
        assert any(words in fault for fault in form.faults())
        node.input[1] = right


@pytest.mark.parametrize(
    "between",
    [
        "b = Relu(a)",
        "b = Clip(a, zero, six)",
        "r = Relu(a) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r) b = Add(p, a)",
    ],
)
def test_channels_of_very_different_sizes_are_evened_out(between):
    sizes = np.float32([1, 0.1, 0.03, 0.02]).reshape(4, 1, 1, 1)
    weights = {"w1": MIX * sizes, "w2": MIX / sizes.reshape(1, 4, 1, 1), "zero": 0.0, "six": 6.0}
    source = model(IMAGE, f"a = Conv(x, w1) {between} y = Conv(b, w2)", **weights)
    assert error_of(vitis(source, SAMPLES)[0], source, {"x": SAMPLES}) < 0.04


@pytest.mark.parametrize(
    "between",
    ["b = Clip(a, zero, six)", "b = Tanh(a)", "b = Add(a, six)", "b = Mul(a, a)", "b = Add(a, x)"],
)
def test_channels_keep_their_sizes_where_that_matters(between):
    sizes = np.float32([6, 4, 2, 1]).reshape(4, 1, 1, 1)
    weights = {"w1": MIX * sizes, "w2": MIX, "zero": 0.0, "six": 6.0}
    source = model(IMAGE, f"a = Conv(x, w1) {between} y = Conv(b, w2)", **weights)
    assert error_of(vitis(source, SAMPLES)[0], source, {"x": SAMPLES}) < 0.08


def test_weights_make_up_for_each_others_rounding():
    """The inputs are whole numbers and alike, and a dead input's large weight makes the scale coarse."""
    x = np.rint(20 * normal(600, 1) + normal(600, 64)).clip(-127, 127)
    weights = normal(64, 8) / 100
    x[:, 0], weights[0] = 0, 1.9
    result, _ = vitis(model("(float[N,64] x) => (float[N,8] y)", "y = MatMul(x, w)", w=weights), x)
    nearest = relative_error(x @ (np.rint(weights * 64) / 64), x @ weights)
    assert relative_error(reference(result, {"x": x})[0], x @ weights) < nearest / 2


def test_what_follows_the_last_layers_stays_in_float():
    body = f"{TWO} boxes = Relu(a) scores = Sigmoid(b) y = Concat<axis=2>(boxes, scores)"
    source = model(IMAGE, body, w1=640 * MIX, w2=-MIX)
    result, report = vitis(source, SAMPLES)
    assert report["float_operators"] == {"Sigmoid": 1, "Concat": 1}
    actual, expected = (reference(x, {"x": SAMPLES})[0][:, :, 8:] for x in (result, source))
    assert relative_error(actual, expected) < 0.02


def test_what_has_no_such_form_stays_in_float_with_a_reason():
    signature = "(float[N,16] x, int64[N] ids) => (float[N,16] y)"
    body = """rows = Gather(table, ids) a = MatMul(x, w) b = Add(a, rows) logs = Log(b) c = MatMul(logs, w)
        bad = IsNaN(c) y = Where(bad, b, b)"""
    source = model(signature, body, table=(1024, 16), w=(16, 16))
    feeds = {"x": normal(10, 16), "ids": np.arange(10)}
    result, report = vitis(source, feeds)
    first, second = (x["reason"] for x in report["kept_in_float"])
    assert "only float32 convolutions" in first and "not finite" in second and len(report["quantized"]) == 1
    assert error_of(result, source, feeds) < 0.03


def test_a_bound_on_the_error_keeps_layers_in_float():
    source, samples = architecture("mobilenet")
    bound = vitis(source, samples)[1]["error"] / 2
    _, report = vitis(source, samples, max_error=bound)
    assert report["error"] <= bound and report["quantized"] and report["kept_in_float"]


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = ReduceMax(a, axes)", 17),
        ('y = Pad<mode="reflect">(a, pads)', 17),
        ("y = Mish(a)", 18),
        ("y = Pad(a, ones, , axes)", 18),
        ('y = Pad<mode="wrap">(a, pads)', 19),
        ("y = Gelu(a)", 20),
    ],
)
def test_the_opset_is_raised_only_for_what_needs_it(body, opset):
    constants = {"w": MIX, "axes": [3], "ones": [1, 1], "pads": [0, 0, 1, 1] * 2}
    source = model(IMAGE, f"a = Conv(x, w) {body}", 21, **constants)
    result, report = vitis(source, SAMPLES)
    assert report["opset"] == opset and error_of(result, source, {"x": SAMPLES}) < 0.04


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    source, feeds = random_network(seed)
    result, _ = quantize(source, feeds * 2, target="vitis")
    assert {*QDQ} & {*operators(source)} or not Form(result).faults()  # Its own roundings stay as they are.
    ours, original = reference_session(result), reference_session(source)
    for feed in feeds:
        pairs = zip(ours.run(None, feed), original.run(None, feed), strict=True)
        assert all((a.dtype, a.ndim) == (b.dtype, b.ndim) for a, b in pairs)


def check_float_rewrites(source, feeds):
    """With no layer chosen, the form is the network as it was respelled and equalized, in float."""
    samples = Spool(Sample("", tuple(feed.values())) for feed in feeds)
    form = Vitis(Study(source, str).network, samples, str, True)
    ours, original = reference_session(form.finished(_written(form.build(())))), reference_session(source)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), original.run(None, feed), strict=True):
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(actual, expected, atol=1e-4 * largest, strict=True)


def test_respelling_and_equalizing_change_no_result():
    for source, samples in (gallery(), *(architecture(x.__name__) for x in nets.INPUT_SHAPES)):
        check_float_rewrites(source, [{"x": sample[None]} for sample in samples[:4]])
    for seed in range(40):
        check_float_rewrites(*random_network(seed))


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(IMAGE, "a = Conv(x, w) y = Softmax(a)", w=MIX), "model.onnx")
    np.save("samples.npy", SAMPLES)
    line = ["quantize", "model.onnx", "--target", "vitis", "-o", "npu.onnx"]
    assert main(line) == 2 and "give data" in capsys.readouterr().err and not (tmp_path / "npu.onnx").exists()
    assert main([*line, "--data", "samples.npy"]) == 0 and "CPU: 1 Softmax." in capsys.readouterr().out
    assert main([*line, "--data", "samples.npy", "--json"]) == 0
    page = (ROOT / "docs/optimize.md").read_text(encoding="utf-8")
    assert not [field for field in json.loads(capsys.readouterr().out) if f"`{field}`" not in page]
    assert Form(onnx.load("npu.onnx")).outline() == {(("Conv",), 2): 1}
