"""Whole networks, as PyTorch's TorchScript exporter and ONNX Runtime's quantizer write them."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic

import uif_native as uif
from uif_native.onnx import InferenceSession

from . import architectures as nets
from .support import (
    assert_agrees,
    assert_close,
    assert_written_agrees,
    export,
    normal,
    quantize_with_onnxruntime,
    reference,
    steps_of,
)


@pytest.mark.parametrize("architecture", nets.INPUT_SHAPES)
def test_agrees_at_any_size_on_every_variant(architecture):
    shape = nets.INPUT_SHAPES[architecture]
    source = export(nets.seeded(architecture), normal(*shape), dynamic=True)
    session = InferenceSession(source)
    for variant in uif.variants():
        with uif.use_variant(variant):
            for size in (shape, (1, shape[1], *(length + 8 for length in shape[2:]))):
                assert_agrees(source, {"x": normal(*size)}, session=session)
    assert_written_agrees(source, {"x": normal(*size)})


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 20])
@pytest.mark.parametrize("architecture", [nets.mobilenet, nets.convnext, nets.detector])
def test_every_generation_of_opsets(architecture, opset):
    x = normal(*nets.IMAGE)
    source = export(nets.seeded(architecture), x, opset)
    assert_agrees(source, {"x": x})
    assert_written_agrees(source, {"x": x})


def test_opset_7():
    x = normal(*nets.IMAGE)
    assert_agrees(export(nets.seeded(nets.densenet), x, 7), {"x": x})


def test_a_resnet_is_its_layers_and_two_pools():
    x = normal(*nets.IMAGE)
    steps = steps_of(InferenceSession(export(nets.seeded(nets.resnet), x)), {"x": x})
    assert [step for step in steps if not step.startswith("Conv")] == [
        "MaxPool",
        "GlobalAveragePool",
        "MatMul",
    ]
    assert steps.count("Conv+Add+relu") == 3


@pytest.mark.parametrize(
    "architecture", [nets.mobilenet, nets.efficientnet, nets.convnext, nets.densenet, nets.unet]
)
def test_nothing_is_copied_between_layers(architecture):
    x = normal(*nets.IMAGE)
    assert "copy" not in steps_of(InferenceSession(export(nets.seeded(architecture), x)), {"x": x})


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        (nets.resnet, {"per_channel": True}),
        (nets.resnet, {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}),
        (nets.mobilenet, {"per_channel": True, "activation_type": QuantType.QUInt8}),
        (nets.detector, {}),
    ],
)
def test_a_quantized_network_stays_in_8_bits(architecture, options, tmp_path):
    x = normal(*nets.IMAGE)
    source = quantize_with_onnxruntime(export(nets.seeded(architecture), x), tmp_path, [x], **options)
    session = InferenceSession(source)
    actual, expected = session.run(None, {"x": x}), reference(source, {"x": x})
    for ours, theirs in zip(actual, expected, strict=True):
        # Exact sums and float32 sums can round a near tie differently: by one of the 255 levels.
        assert np.abs(ours - theirs).max() <= 1.01 * np.ptp(np.append(theirs, 0)) / 255 * 2
    steps = steps_of(session, {"x": x})
    assert steps.count("QuantizeLinear") == 1 and "copy" not in steps[:3]
    assert steps.count("DequantizeLinear") == len(actual)
    assert_written_agrees(source, {"x": x}, 2 / 255)


def test_qlinear_operators_from_the_quantizer(tmp_path):
    x = normal(*nets.IMAGE)
    options = {
        "quant_format": QuantFormat.QOperator,
        "op_types_to_quantize": ["Conv", "MatMul"],
        "reduce_range": True,
    }
    source = export(nets.seeded(nets.convnext), x)
    source = quantize_with_onnxruntime(source, tmp_path, [x], activation_type=QuantType.QUInt8, **options)
    assert {"QLinearConv", "QLinearMatMul"} <= {
        node.op_type for node in onnx.load_from_string(source).graph.node
    }
    assert_agrees(source, {"x": x}, 2 / 255)
    assert_written_agrees(source, {"x": x}, 2 / 255)


def test_dynamic_quantization(tmp_path):
    x, path = normal(*nets.IMAGE), tmp_path / "dynamic.onnx"
    source = onnx.load_from_string(export(nets.seeded(nets.convnext), x))
    quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in onnx.load(path).graph.node}
    assert_agrees(path, {"x": x}, 2 / 255)
    assert_written_agrees(path, {"x": x}, 2 / 255)


def test_a_float16_model_is_computed_in_float32():
    x, module = normal(*nets.IMAGE).astype(np.float16), nets.seeded(nets.resnet)
    (actual,) = InferenceSession(export(module.half(), x)).run(None, {"x": x})
    (expected,) = reference(export(module.float(), x.astype(np.float32)), {"x": x.astype(np.float32)})
    assert_close(actual, expected.astype(np.float16), 3e-3)  # The exporter folds in float16.
