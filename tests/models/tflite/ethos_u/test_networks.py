"""Whole models. ONNX Runtime runs each original, and LiteRT's reference kernels what Vela is given."""

import numpy as np
from torch import nn

from ... import architectures as nets
from ...support import export as export_onnx
from ...support import model, normal, quantize_with_onnxruntime
from ..building import Fed, Model, Spec, assert_matches, invoke, levels, reference_interpreter
from .against_onnxruntime import assert_near
from .support import assert_wholly_on_the_npu, export, operators_in, real_answers


def test_a_long_stride_over_a_pad_on_which_vela_itself_fails(tmp_path):
    body = "y = Conv<strides=[4,4], pads=[2,2,2,2]>(x, w)"  # As in AlexNet.
    source, samples = (
        model("(float[1,3,32,32] x) => (float[] y)", body, w=(8, 3, 11, 11)),
        normal(10, 3, 32, 32),
    )
    result = export(tmp_path, source, samples[1:])
    assert_wholly_on_the_npu(result)
    assert_near(result, source, samples[:1], 0.04)


def test_a_pad_of_the_channels_is_filled_with_the_zero_point(tmp_path):
    """The first pad comes before any layer, so the quantizer leaves it in floats."""
    body = "p = Pad(x, pads) c = Conv(p, w) r = Relu(c) y = Pad(r, pads)"
    source = model(
        "(float[1,3,6,6] x) => (float[] y, float[] p)", body, pads=[0, 1, 0, 0, 0, 2, 0, 0], w=(4, 6, 1, 1)
    )
    samples = normal(30, 3, 6, 6) + 2
    result = export(tmp_path, source, samples[1:])
    assert_wholly_on_the_npu(result)
    assert [x["operator"] for x in result.report["rewritten"]] == ["PAD"]
    for y, port in zip(real_answers(result, samples[:1]), result.report["outputs"], strict=True):
        assert port["zero_point"] < -50 and not y[:, [0, -2, -1]].any()
    assert_near(result, source, samples[:1], 0.03)


def test_float_operators_are_turned_into_integers(tmp_path):
    bodies = {
        "scaled": "Div(x, three)",
        "negative": "Neg(x)",
        "cubed": "Pow(x, three)",
        "larger": "Max(x, negative)",
        "filled": "Pad(x, pads, three)",
        "unit": "Div(x, limited)",
        "normalised": "LayerNormalization(x, gains, gains)",
        "masked": "Softmax(sum)",
    }
    mask = np.triu(np.full((12, 12), -np.inf), 1)
    graph = "sum = Add(x, mask) length = ReduceL2(x, last) limited = Clip(length, tiny) " + " ".join(
        f"{name} = {body}" for name, body in bodies.items()
    )
    signature = f"(float[1,12,12] x) => ({', '.join(f'float[] {name}' for name in bodies)})"
    source = model(
        signature, graph, three=3.0, pads=[0, 0, 1, 0, 0, 1], gains=(12,), mask=mask, last=[-1], tiny=1e-12
    )
    samples = np.random.default_rng(0).uniform(-2, 2, (40, 12, 12)).astype(np.float32)
    result = export(tmp_path, source, samples[1:])
    assert_wholly_on_the_npu(result)
    assert_near(result, source, samples[:1], 0.04)


def test_a_quantized_onnx_model_needs_no_data(tmp_path):
    x = normal(1, *nets.IMAGE[1:])
    original = export_onnx(nn.Sequential(nets.seeded(nets.resnet), nn.Softmax(1)).eval(), x, dynamic=True)
    source = quantize_with_onnxruntime(original, tmp_path, [x], per_channel=True)
    result = export(tmp_path, source, None, "--shape", "1x3x32x40")
    assert_wholly_on_the_npu(result)
    assert (result.report["quantization"], result.report["check"]["held_out"]) == (None, None)
    assert_near(result, source, x, 0.1)


def test_a_tflite_file_with_an_open_batch_and_16_bits(tmp_path):
    """As converters write it: the rows after the reshape are an open size that is stated as 1."""
    source = Model()
    graph, kind = source.main, {"array": np.int16, "scale": 0.001}
    x = graph.tensor(Fed(levels(np.int16, 1, 5, 8), 0.001, signature=(-1, 5, 8)))
    sizes = graph("SHAPE", x, out=Spec(np.int32, shape=(3,)), outType=2)
    last = graph("GATHER", sizes, [2], out=Spec(np.int32, shape=(1,)), axis=0)
    shape = graph("CONCATENATION", [-1], last, out=Spec(np.int32, shape=(2,)), axis=0)
    rows = graph("RESHAPE", x, shape, out=Spec(**kind, shape=(1, 8), signature=(-1, 8)))
    graph.give(graph("ABS", rows, out=Spec(**kind, shape=(1, 8), signature=(-1, 8))))
    result = export(tmp_path, source.bytes())
    assert_wholly_on_the_npu(result)
    assert [(x["dtype"], x["shape"]) for x in result.report["outputs"]] == [("int16", [5, 8])]
    assert_matches(*(invoke(reference_interpreter(x), graph.feeds) for x in (result.given, source.bytes())))


def test_floats_between_two_conversions_need_no_data(tmp_path):
    source, shape = Model(), (1, 6, 4)
    graph, floats = source.main, Spec(shape=shape)
    x = graph("DEQUANTIZE", Fed(levels(np.int8, *shape), 0.02, 9), out=floats)
    padded = graph("PAD", graph("SQUARE", x, out=floats), [[0, 0], [0, 0], [1, 2]], out=Spec(shape=(1, 6, 7)))
    graph.give(graph("QUANTIZE", padded, out=Spec(np.int8, 0.04, -100, shape=(1, 6, 7))))
    result = export(tmp_path, source.bytes())
    assert_wholly_on_the_npu(result)
    actual, expected = (invoke(reference_interpreter(x), graph.feeds) for x in (result.given, source.bytes()))
    assert_matches(actual, expected, steps=1)
    assert (actual[0][..., [0, 5, 6]] == -100).all()


def test_a_custom_operator_is_kept_and_the_lack_of_a_check_is_told(tmp_path):
    source, like = Model(), Spec(np.int8, 0.1, shape=(1, 4, 6))
    x = source.main("REVERSE_V2", Fed(levels(np.int8, 1, 4, 6), 0.1), [1], out=like)
    source.main.give(source.main("OurOwn", x, out=like, custom=b"its options"))
    result = export(tmp_path, source.bytes())
    assert operators_in(result.compiled) == ["ethos-u", "OurOwn"] and b"its options" in result.compiled
    assert [x["operator"] for x in result.report["cpu_operators"]] == ["custom:OurOwn"]
    assert result.report["check"] is None
