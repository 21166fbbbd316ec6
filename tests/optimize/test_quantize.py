import numpy as np
import onnx
import onnxruntime
import pytest
from models import architectures as nets
from models.support import assert_close, model, normal, reference, reference_session

import uif_native as uif
from uif_native._optimize.quantization import choosing
from uif_native._optimize.quantization.rounding import Histogram
from uif_native.optimize import quantize

from .support import architecture, error_of, larger_feed, operators, relative_error, stored

BOUNDS = {"static": 0.08, "dynamic": 0.06, "weights": 0.03, "float16": 2e-3, "bfloat16": 0.02}
ROWS = "(float[N,32] x) => (float[N,32] y)"
IMAGE = "(float[N,C,H,W] x) => (float[N,M,H,W] y)"


def int8(source, data=None, **options):
    """Whatever this machine's speeds are."""
    return quantize(source, data, all_layers=True, **options)


@pytest.mark.parametrize("name", [build.__name__ for build in nets.INPUT_SHAPES])
def test_static_int8_on_architectures(name):
    source, samples = architecture(name)
    result, report = int8(source, samples)
    larger = larger_feed(samples)
    error = error_of(result, source, larger)
    assert 1e-3 < error < BOUNDS["static"] and report["error"] < BOUNDS["static"]
    assert not report["kept_in_float"] and {node.domain for node in result.graph.node} == {""}
    layers = [
        x for x in uif.load(result).plan(larger["x"].shape) if x.operator.split("+")[0] in ("Conv", "MatMul")
    ]
    assert layers and all("int8" in step.algorithm for step in layers)
    for actual, expected in zip(
        uif.load(result).run(larger).values(), reference(result, larger), strict=True
    ):
        assert relative_error(actual, expected) < error


@pytest.mark.parametrize("name", ["resnet", "mobilenet"])
def test_images_stay_in_8_bits_between_layers(name):
    source, samples = architecture(name)
    steps = [step.operator for step in uif.load(int8(source, samples)[0]).plan(samples.shape)]
    assert (
        steps.count("QuantizeLinear") == 2 and "DequantizeLinear" not in steps
    )  # The input, and the head's.


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "efficientnet"])
def test_with_every_result_rounded_onnx_runtime_keeps_to_int8(name, symmetric, tmp_path):
    source, samples = architecture(name)
    result, report = quantize(source, samples, target="tflite", symmetric=symmetric)
    assert error_of(result, source, {"x": normal(3, *samples.shape[1:])}) < 0.12
    assert not report["kept_in_float"]
    if not symmetric:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        onnxruntime.InferenceSession(result.SerializeToString(), options)
        fused = set(operators(onnx.load(tmp_path / "fused.onnx")))
        assert "QLinearConv" in fused and not fused & {"Conv", "FusedConv"}


@pytest.mark.parametrize("mode", ["dynamic", "weights", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["convnext", "unet"])
def test_modes_that_need_no_data(name, mode):
    source, samples = architecture(name)
    result, report = int8(source, mode=mode, images={"size": 32})
    assert 0 < error_of(result, source, {"x": samples[:3]}) < BOUNDS[mode]
    assert report["samples"] is None and report["error"] > 0
    assert ("DynamicQuantizeLinear" in operators(result)) == (mode == "dynamic")
    large = {array.dtype.name for array in stored(result).values() if array.size > 100}
    assert large <= {"dynamic": {"uint8", "int8"}, "weights": {"int8"}}.get(mode, {mode})


def test_the_report_tells_what_onnx_runtime_finds_on_the_samples_that_were_held_out():
    source, x = model(ROWS, "y = MatMul(x, w)", w=(32, 32)), normal(200, 32)
    # With five equal samples, it is known what was held out.
    result, report = int8(
        model("(float[200,32] x) => (float[200,32] y)", "y = MatMul(x, w)", w=(32, 32)), [x] * 5
    )
    (actual,), (expected,) = reference(result, {"x": x}), reference(source, {"x": x})
    assert report["error"] == pytest.approx(relative_error(actual, expected), rel=1e-3)
    assert report["top1_agreement"] == np.mean(actual.argmax(1) == expected.argmax(1)) < 1
    assert report["samples"] == {"calibration": 4, "held_out": 1} and report["mode"] == "static"
    assert report["bytes"]["after"] == result.ByteSize() < report["bytes"]["before"] / 2
    assert report["speed_up"] == report["seconds"]["before"] / report["seconds"]["after"]


def test_a_held_out_sample_does_not_widen_the_ranges():
    source, errors = model(ROWS, "y = MatMul(x, w)", w=(32, 32)), []
    for odd in range(5):
        x = normal(5, 32)
        x[odd] *= 1e4
        errors.append(error_of(int8(source, x)[0], source, {"x": np.delete(x, odd, 0)}))
    assert sum(error < 0.1 for error in errors) == 1


@pytest.mark.parametrize("tail", ["y = Relu(a)", "b = Relu(a) y = Conv(b, w)"])
def test_a_relu_survives_symmetric_quantization(tail):
    x = np.array([-1, 1], "f").reshape(1, 1, 1, 2)
    result, _ = int8(model(IMAGE, f"a = Conv(x, w) {tail}", w=np.ones((1, 1, 1, 1))), [x], symmetric=True)
    for y in (uif.load(result)(x), *reference(result, {"x": x})):
        np.testing.assert_allclose(y.ravel(), [0, 1], atol=1e-4)
    points = [stored(result)[node.input[2]] for node in result.graph.node if node.op_type == "QuantizeLinear"]
    assert points and all(point.dtype == np.int8 and point == 0 for point in points)


def test_samples_may_differ_in_size():
    source, _ = architecture("resnet")
    result, _ = int8(source, (normal(1 + n % 2, 3, 20 + n, 40 - n) for n in range(12)))
    assert error_of(result, source, {"x": normal(2, 3, 32, 32)}) < BOUNDS["static"]


@pytest.mark.parametrize("symmetric", [False, True])
def test_no_other_range_errs_much_less(symmetric, rng):
    x = rng.laplace(1, 1, 400_000).astype("f")
    histogram = Histogram(float(x.min()), float(x.max()))
    histogram.add(x)
    scale, zero = histogram.best_grid(symmetric=symmetric)
    bottom, top = (-128, 127) if symmetric else (0, 255)

    def error(scale, zero):
        steps = (x / scale).round() + zero
        kept = steps.clip(bottom, top)
        return np.mean(((kept - zero) * scale - x) ** 2 * np.where(kept == steps, 1, 8))

    widest = abs(x).max() / 127 if symmetric else np.ptp(x) / 255
    tried = [
        error(widest * share, 0 if symmetric else round(-x.min() / widest))
        for share in np.linspace(1, 0.5, 11)
    ]
    assert error(scale, int(zero)) < min(0.95 * tried[0], 1.02 * min(tried))


def test_biases_undo_the_mean_error():
    source, x = model(ROWS, "y = MatMul(x, w)", w=(32, 32)), 5 + 0.1 * normal(600, 32)
    result, _ = int8(source, x[:300])
    gaps = reference(result, {"x": x[300:]})[0] - reference(source, {"x": x[300:]})[0]
    assert abs(gaps.mean(0)).mean() < 0.2 * gaps.std(0).mean()  # It is ten times as much without.


@pytest.mark.parametrize(("between", "passes"), [("Relu", 0), ("Abs", 1)])
def test_a_loud_channel_does_not_drown_the_others(between, passes):
    sizes = np.where(np.arange(32) == 3, 300, 1)
    weights = {"w": normal(32, 32) * sizes, "v": normal(32, 32, seed=1) / sizes[:, None]}
    source, x = model(ROWS, f"a = MatMul(x, w) b = {between}(a) y = MatMul(b, v)", **weights), normal(400, 32)
    result, _ = int8(source, x)
    assert error_of(result, source, {"x": x}) < 0.03 and operators(result).count("Mul") == passes


def test_dead_channels_and_silent_inputs_keep_their_biases():
    weights = normal(4, 3, 1, 1) * np.array([1, 0, 1e-12, 1e-38]).reshape(4, 1, 1, 1)
    source = model(IMAGE, "a = Conv(x, w, b) y = Conv(a, v)", w=weights, b=np.arange(4.0), v=(4, 4, 1, 1))
    for x in (normal(8, 3, 4, 4), np.zeros((8, 3, 4, 4), "f")):
        result, _ = int8(source, x)
        assert error_of(result, source, {"x": x}) < 0.03
        assert relative_error(uif.load(result)(x), reference(source, {"x": x})[0]) < 0.03


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize(
    "shape", [(32, 32), (33, 32), (32, 32, 1, 1), (32, 16, 3, 3), (32, 3, 3, 3), (32, 1, 3, 3)]
)
def test_onnx_runtimes_own_int8_kernels_do_not_overflow(mode, shape):
    """Its fused kernels would, on x86 CPUs without VNNI, for inputs and weights as large as these."""
    is_dense = len(shape) == 2
    x = np.ones((4, shape[0]) if is_dense else (4, shape[1], 5, 5), "f")
    op, sizes = ("MatMul", "N,?") if is_dense else ("Conv", "N,?,?,?")
    weights = {"w": abs(normal(*shape)) + 1, "v": np.ones((32, 32, 1, 1)[: len(shape)])}
    source = model(f"(float[{sizes}] x) => (float[{sizes}] y)", f"a = {op}(x, w) y = {op}(a, v)", **weights)
    session = onnxruntime.InferenceSession(int8(source, x, mode=mode)[0].SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], reference(source, {"x": x})[0], rtol=0.01)


def with_a_sensitive_layer():
    """The second layer's results nearly cancel in the third."""
    base = normal(32, 16)
    weights = {"u": (32, 32), "v": np.hstack([base, base + 0.02 * normal(32, 16, seed=1)])}
    weights["w"] = np.vstack([np.eye(16, 32), -np.eye(16, 32)])
    source = model(ROWS, "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", **weights)
    for node, name in zip(source.graph.node, ("first", "second", "third"), strict=True):
        node.name = name
    return source


@pytest.mark.parametrize(("mode", "kept"), [("static", ["second", "third"]), ("weights", ["second"])])
def test_max_error_keeps_the_sensitive_layers_in_float(mode, kept):
    source, x = with_a_sensitive_layer(), normal(300, 32)
    assert int8(source, x, mode=mode, max_error=10)[1]["error"] > 0.2
    result, report = int8(source, x, mode=mode, max_error=0.05)
    assert [layer["layer"] for layer in report["kept_in_float"]] == kept
    assert report["error"] <= 0.05 and error_of(result, source, {"x": normal(50, 32)}) < 0.05


def test_an_error_that_no_layer_can_meet_is_refused():
    with pytest.raises(
        ValueError, match=r"within an error of 1e-06, since the least sensitive one gives 0\.0"
    ):
        int8(with_a_sensitive_layer(), normal(30, 32), max_error=1e-6)


def test_a_slower_layer_stays_in_float(monkeypatch):
    measure = choosing._best_times

    def rigged(models, sample):
        before, after = measure(models, sample)
        assert {"first", "second", "third"} <= before.keys() & after.keys()
        return dict.fromkeys(before, 1e-3), dict.fromkeys(after, 5e-4) | {"second": 2e-3}

    monkeypatch.setattr(choosing, "_best_times", rigged)
    result, report = quantize(with_a_sensitive_layer(), normal(30, 32))
    assert report["kept_in_float"] == [{"layer": "second", "reason": "int8 takes 2.00 times as long"}]
    assert ["int8" in x.algorithm for x in uif.load(result).plan((1, 32)) if "MatMul" in x.operator] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("mode", BOUNDS)
def test_embeddings_recurrent_layers_and_shared_weights_shrink(mode, rng):
    body = "e = Gather(table, x) a = MatMul(e, w) b = MatMul(a, w) y = GRU<hidden_size=16>(b, g, r)"
    weights = {
        "table": (600, 32),
        "w": normal(32, 32) / 6,
        "g": normal(1, 48, 32) / 6,
        "r": normal(1, 48, 16) / 6,
    }
    source, x = (
        model("(int64[T,batch] x) => (float[T,1,batch,16] y)", body, **weights),
        rng.integers(-600, 600, (20, 5, 2)),
    )
    result, report = int8(source, x, mode=mode)
    assert error_of(result, source, {"x": x[0]}) < BOUNDS[mode] and len(report["quantized"]) == 4
    assert sum(array.size == 32 * 32 for array in stored(result).values()) == 1
    assert result.ByteSize() < source.ByteSize() * (0.52 if "float" in mode else 0.32)


@pytest.mark.parametrize("mode", ["static", "dynamic", "float16"])
def test_branches(mode):
    branch = "g () => (float[N,32] {0}) {{ {0} = MatMul(a, {1}) }}".format
    body = f"a = MatMul(x, u) y = If(c) <then_branch = {branch('p', 'v')}, else_branch = {branch('q', 'w')}>"
    source = model("(float[N,32] x, bool c) => (float[N,32] y)", body, u=(32, 32), v=(32, 32), w=(32, 32))
    feeds = [{"x": normal(50, 32, seed=seed), "c": np.array(seed % 2 == 0)} for seed in range(6)]
    result, report = int8(source, feeds, mode=mode)
    assert max(error_of(result, source, feed) for feed in feeds[:2]) < BOUNDS[mode]
    assert ["branch" in x["reason"] for x in report["kept_in_float"]] == [True] * 2 * (mode == "static")


def test_what_would_overflow_stays_in_float():
    body = "a = MatMul(x, u) b = Log(a) c = MatMul(b, v) y = MatMul(x, w)"
    source = model(
        "(float[N,32] x) => (float[N,32] y, float[N,32] c)",
        body,
        u=(32, 32),
        v=(32, 32),
        w=1e5 * normal(32, 32),
    )
    for mode, words in (("static", "not finite"), ("float16", "within 65520")):
        result, report = int8(source, normal(100, 32), mode=mode)
        assert [words in x["reason"] for x in report["kept_in_float"]] == [True]
        assert_close(*(reference(each, {"x": normal(9, 32)})[0] for each in (result, source)), 0.1)


def test_the_interface_and_the_metadata_stay_and_the_source_is_unchanged():
    source = model(
        "(float16[N,32] x) => (float16[N,32] y, int64[N] z)",
        "y = MatMul(x, w) z = ArgMax<axis=1, keepdims=0>(y)",
        w=normal(32, 32).astype("e"),
    )
    onnx.helper.set_model_props(source, {"labels": "red, green"})
    before, (result, report) = source.SerializeToString(), int8(source, normal(100, 32))
    assert source.SerializeToString() == before
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    assert reference_session(result).get_modelmeta().custom_metadata_map == {"labels": "red, green"}
    assert [x["name"] for x in report["outputs"]] == ["y", "z"] and 0 < report["error"] < 0.2


def test_a_model_that_refuses_made_up_data_is_still_quantized():
    result, report = quantize(model("(float[N,K] x) => (float[N,8] y)", "y = MatMul(x, w)", w=(7, 8)))
    assert "MatMulInteger" in operators(result) and report["error"] is report["speed_up"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "int4"}, "mode must be one of .*, not 'int4'"),
        ({"target": "npu"}, r"target must be one of \['cpu', 'tflite', 'vitis'\], not 'npu'"),
        ({"target": "vitis", "mode": "weights"}, "the target 'vitis' is for the static mode, not 'weights'"),
        ({"target": "tflite"}, "the target 'tflite' is for the static mode, not 'dynamic'"),
        ({"mode": "static"}, "needs samples: give data"),
        ({"max_error": 0.1}, "max_error needs samples"),
        ({"max_error": float("nan")}, "not nan"),
        ({"samples": 0}, "samples must be a whole number from 1 up, not 0"),
        ({"symmetric": True}, "for the static mode, not 'dynamic'"),
    ],
)
def test_wrong_options_are_refused_before_the_model_is_read(options, words):
    with pytest.raises(ValueError, match=words):
        quantize("missing.onnx", **options)


def test_a_quantized_model_is_refused():
    with pytest.raises(ValueError, match="not yet quantized"):
        quantize(int8(with_a_sensitive_layer(), normal(9, 32))[0])
