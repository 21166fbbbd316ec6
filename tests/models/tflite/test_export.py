"""`uif-native export --target tflite`. LiteRT runs what it writes, and ONNX Runtime the original."""

import json

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnxruntime.quantization import QuantFormat, QuantType

import uif_native as uif
from uif_native._cli import main
from uif_native._formats.tflite.export.serializing import serialize
from uif_native._formats.tflite.parsing import read_file
from uif_native.optimize import quantize

from .. import architectures as nets
from ..support import export as export_onnx
from ..support import model, quantize_with_onnxruntime, reference
from .building import assert_matches, invoke, normal, reference_interpreter, run, single
from .cases import CASES, IMAGE
from .test_quantized import image, result, weights_and_bias


@pytest.fixture
def export(tmp_path, capsys):
    def write(source, *options):
        (tmp_path / "source").write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
        output = tmp_path / "out.tflite"
        status = main(
            ["export", str(tmp_path / "source"), "--target", "tflite", "-o", str(output), "--json", *options]
        )
        printed = capsys.readouterr()
        if status:
            assert not output.exists()
            raise ValueError(printed.err)
        return output.read_bytes(), json.loads(printed.out)

    return write


def on_litert(data, report, feeds, kernels="AUTO"):
    """The results in the original's layout."""
    moved = [
        np.moveaxis(x, 1, -1).copy() if port["channels_moved_last"] else x
        for x, port in zip(feeds, report["inputs"], strict=True)
    ]
    outputs = invoke(reference_interpreter(data, kernels), moved)
    return [
        np.moveaxis(y, -1, 1) if port["channels_moved_last"] else y
        for y, port in zip(outputs, report["outputs"], strict=True)
    ]


@pytest.mark.parametrize("architecture", nets.INPUT_SHAPES)
def test_float_networks(architecture, export):
    x = normal(*nets.INPUT_SHAPES[architecture])
    source = export_onnx(nets.seeded(architecture), x, dynamic=True)
    data, report = export(source, "--shape", "x".join(map(str, x.shape)))
    assert_matches(on_litert(data, report, [x]), reference(source, {"x": x}), 1e-4)
    if architecture in (nets.resnet, nets.mobilenet, nets.efficientnet, nets.convnext, nets.densenet):
        assert "TRANSPOSE" not in report["operators"]


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {"activation_type": QuantType.QUInt8},
        {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
        {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    ],
    ids=["by channel", "uint8", "qlinear", "uint8 weights"],
)
@pytest.mark.parametrize("architecture", [nets.resnet, nets.mobilenet, nets.densenet, nets.temporal])
def test_quantized_networks_are_written_in_int8(architecture, options, export, tmp_path):
    x = normal(*nets.INPUT_SHAPES[architecture])
    original = export_onnx(nets.seeded(architecture), x)
    source = quantize_with_onnxruntime(original, tmp_path, [x], **options)
    data, report = export(source)
    assert list(report["layers"]) == ["int8"]
    assert bool(report["layers_rounded_again"]) == ("weight_type" in options)
    (exact,), (expected,) = (reference(each, {"x": x}) for each in (original, source))
    most = 2 if "weight_type" in options else 1.6  # Those weights are rounded twice.
    for kernels in ("AUTO", "BUILTIN_REF"):
        (actual,) = on_litert(data, report, [x], kernels)
        assert np.linalg.norm(actual - exact) < most * np.linalg.norm(expected - exact)


def test_an_integer_layer_comes_back_as_it_was(export):
    for dtype in (np.int8, np.uint8):
        x = image(dtype)
        weights, bias = weights_and_bias(x, (6, 3, 3, 8), 0, dtype == np.int8)
        weights.zero_point = 128 * (dtype == np.uint8)
        source = single(
            "CONV_2D", x, weights, bias, out=result(dtype, 7), strideH=2, strideW=1, fusedActivationFunction=3
        )
        data, report = export(source.bytes())
        assert report["operators"] == {"CONV_2D": 1, **({"QUANTIZE": 2} if dtype == np.uint8 else {})}
        assert report["inputs"][0]["zero_point"] == x.zero_point
        assert np.array_equal(uif.load(data)(x.array), uif.load(source.bytes())(x.array))
        assert_matches(on_litert(data, report, [x.array]), run(uif.load(data), [x.array]), steps=1)


_WRITTEN = {
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "AVERAGE_POOL_2D",
    "MAX_POOL_2D",
    "PRELU",
    "PAD",
}
_WRITTEN |= {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "MIRROR_PAD", "MEAN", "SPLIT", "SOFTMAX", "GELU"}
_WRITTEN |= {"STRIDED_SLICE", "REVERSE_V2", "TILE", "ARG_MAX", "FULLY_CONNECTED", "SPACE_TO_BATCH_ND"}


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        pytest.param(*case, id=case[0])
        for case in CASES
        if case[0] in _WRITTEN and [x for x in case[1] if type(x) is type(IMAGE)] == [IMAGE]
    ],
)
def test_from_tflite_to_tflite(name, inputs, options, export):
    source = single(name, *inputs, **options).bytes()
    data, report = export(source)
    assert not any(port["channels_moved_last"] for port in (*report["inputs"], *report["outputs"]))
    assert_matches(*(invoke(reference_interpreter(each), [IMAGE.array]) for each in (data, source)))


@pytest.mark.parametrize(("name", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_a_file_that_is_read_and_written_again_gives_the_same(name, inputs, options):
    source = single(name, *inputs, **options)
    files = serialize(read_file(source.bytes())), source.bytes()
    assert_matches(*(invoke(reference_interpreter(x, "AUTO"), source.main.feeds) for x in files), 0)


RESIZE = 'y = Resize<mode="{}", coordinate_transformation_mode="{}">(c, , scales)'


@pytest.mark.parametrize(
    "body",
    [
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(c)",
        "y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0]>(c)",
        "y = AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1],"
        " count_include_pad=1, ceil_mode=1>(c)",
        'y = Conv<auto_pad="SAME_LOWER", strides=[2,2], group=2>(c, half)',
        "y = Conv<pads=[3,0,0,1], dilations=[2,1], group=4>(c, single)",
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(c, w)",
        "y = ConvTranspose<strides=[2,3], pads=[0,2,1,0]>(c, w)",
        "y = ConvTranspose<strides=[2,2], output_padding=[1,0]>(c, w)",
        RESIZE.format("linear", "half_pixel"),
        RESIZE.format("linear", "align_corners"),
        RESIZE.format("nearest", "asymmetric"),
        'y = DepthToSpace<blocksize=2, mode="CRD">(c)',
        "y = SpaceToDepth<blocksize=2>(c)",
        'y = Pad<mode="edge">(c, pads)',
        "y = InstanceNormalization(c, v, v)",
        "y = GroupNormalization<num_groups=2>(c, v, v)",
        "r = Relu(c) y = BatchNormalization(r, v, v, v, positive)",
        "y = LRN<size=3>(c)",
        "y = Softmax<axis=1>(c)",
        "y = LogSoftmax<axis=2>(c)",
        "y = LpNormalization<axis=1>(c)",
        "m = Mish(c) e = Elu<alpha=0.5>(c) h = HardSigmoid(c) y = Max(m, e, h)",
        "y = Clip(c, low, high)",
        "a = ArgMax<axis=1>(c) y = Cast<to=1>(a)",
        "m = ReduceMax<keepdims=0>(c, first) y = Sub(c, m)",
        "t = Transpose<perm=[0,1,3,2]>(c) y = MatMul(c, t)",
        "g = GlobalAveragePool(c) s = Shape(c) y = Expand(g, s)",
        "y = Flatten(c)",
        "y = Identity(x)",
    ],
)
@pytest.mark.parametrize("options", [[], ["--keep-layout"]])
def test_operators_at_any_batch_size_that_the_file_allows(body, options, export):
    constants = {"w": (4, 4, 3, 3), "half": (6, 2, 2, 2), "single": (8, 1, 3, 3), "v": (4,), "first": [0]}
    constants |= {"scales": [1, 1, 1.5, 2.0], "pads": [0, 0, 1, 0, 0, 0, 1, 1], "low": -0.5, "high": 2.0}
    graph = f"c = Conv<pads=[1,1,1,1]>(x, w) {body}"
    source = model("(float[N,4,8,6] x) => (float[] y)", graph, 21, positive=[1.0, 2, 3, 4], **constants)
    data, report = export(source, *options)
    is_fixed = "ConvTranspose" in body or "Expand" in body
    assert report["inputs"][0]["shape"][0] == (1 if is_fixed else None)
    assert report["inputs"][0]["channels_moved_last"] == (not options and "Identity" not in body)
    x = normal(1 if is_fixed else 3, 4, 8, 6)
    assert_matches(on_litert(data, report, [x]), reference(source, {"x": x}), 1e-4)


def test_a_fill_beyond_the_levels_of_a_quantized_input_is_kept(export):
    body = """q = QuantizeLinear(x, fine, zero) d = DequantizeLinear(q, fine, zero) p = Pad(d, pads, fill)
        r = QuantizeLinear(p, coarse, zero) y = DequantizeLinear(r, coarse, zero)"""
    constants = {"fine": 0.02, "coarse": 0.1, "zero": np.int8(0), "pads": [0, 1, 0, 2], "fill": 9.0}
    source, x = model("(float[2,3] x) => (float[] y)", body, **constants), normal(2, 3)
    assert_matches(on_litert(*export(source), [x]), reference(source, {"x": x}), 0.012)


def test_a_relu6_on_vanishing_results(export, tmp_path):
    """As in a network that was never trained."""
    body, samples = "c = Conv(x, w) y = Clip(c, low, high)", normal(20, 3, 4, 4)
    source = model("(float[1,3,4,4] x) => (float[] y)", body, w=normal(5, 3, 1, 1) * 1e-10, low=0.0, high=6.0)
    np.save(tmp_path / "samples.npy", samples)
    data, report = export(source, "--data", str(tmp_path / "samples.npy"))
    assert_matches(on_litert(data, report, [samples[:1]]), reference(source, {"x": samples[:1]}), 0.05)


def test_the_file_has_a_signature_and_aligned_weights(export):
    source = model(
        "(float[1,3,5,5] image) => (float[] a, float[] b)",
        "a = Conv(image, w) b = Identity(a)",
        w=(5, 3, 3, 3),
    )
    data, _ = export(source)
    results = reference_interpreter(data).get_signature_runner("serving_default")(image=normal(1, 5, 5, 3))
    assert results["a"].shape == (1, 3, 3, 5) and np.array_equal(results["a"], results["b"])
    root, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    offsets = [root.Buffers(i).DataAsNumpy().ctypes.data - start for i in range(1, root.BuffersLength())]
    assert offsets and not any(offset % 16 for offset in offsets)


def test_all_that_cannot_be_written_comes_in_one_message(export):
    body = 'a = Erf(x) b = Resize<mode="cubic">(a, , scales) c = Erf(b) y = Sinh(c)'
    with pytest.raises(ValueError) as caught:
        export(model("(float[1,1,4,4] x) => (float[] y)", body, scales=[1, 1, 2, 2.0]))
    assert str(caught.value).splitlines()[1:] == [
        "  the operator Erf (2 times)",
        "  Resize that is cubic, antialiased or cropped",
        "  the operator Sinh",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], r"\['N', 3, 'H', 'W'\], and only its batch may stay open.*--shape x="),
        (["--shape", "1x4x8x8"], r"which \[1, 4, 8, 8\] does not fit"),
        (["--shape", "image=1x3x8x8"], r"one of the inputs \['x'\]"),
        (["--shape", "1x3x0x8"], "sizes such as"),
        (["--shape", "x=[1, 3, 8, 8]", "-o", "model.onnx"], r"must end in \.tflite"),
        (["--shape", "1X3X8X8", "-o", "missing/model.tflite"], "a folder that exists"),
    ],
)
def test_mistakes(options, words, export):
    with pytest.raises(ValueError, match=words):
        export(model("(float[N,3,H,W] x) => (float[] y)", "y = Relu(x)"), *options)


def test_the_source_is_never_overwritten(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = single("NEG", IMAGE).bytes()
    (tmp_path / "model.tflite").write_bytes(data)
    assert main(["export", "model.tflite", "--target", "tflite"]) == 2
    assert "is also an input" in capsys.readouterr().err and (tmp_path / "model.tflite").read_bytes() == data
    assert main(["export", "model.tflite", "--target", "tflite", "-o", "copy.tflite"]) == 0
    assert "input t0: float32[2, 7, 6, 4]" in capsys.readouterr().out


@pytest.mark.parametrize("architecture", [x for x in nets.INPUT_SHAPES if x is not nets.volumetric])
def test_with_data_every_layer_is_written_in_int8(architecture, export, tmp_path):
    samples = normal(25, *nets.INPUT_SHAPES[architecture][1:])
    np.save(tmp_path / "samples.npy", samples[1:])
    source, x = export_onnx(nets.seeded(architecture), samples[:1]), samples[:1]
    data, report = export(source, "--data", str(tmp_path / "samples.npy"))
    assert list(report["layers"]) == ["int8"] and not report["quantized_layers_in_float"]
    if architecture in (nets.resnet, nets.mobilenet, nets.efficientnet, nets.unet):
        assert report["operators"]["DEQUANTIZE"] == len(report["outputs"])
    for actual, exact in zip(on_litert(data, report, [x]), reference(source, {"x": x}), strict=True):
        error = np.linalg.norm(actual - exact) / np.linalg.norm(exact)
        assert error < min(0.12, 2.5 * report["quantization"]["error"])


def test_quantized_layers_whose_results_are_not_rounded_are_counted(export):
    samples = normal(8, *nets.INPUT_SHAPES[nets.mobilenet][1:])
    source = export_onnx(nets.seeded(nets.mobilenet), samples[:1])
    report = export(quantize(source, samples, all_layers=True)[0])[1]
    assert report["quantized_layers_in_float"] == report["layers"]["float32"] > 0
    assert "float32" not in export(quantize(source, samples, target="tflite")[0])[1]["layers"]
