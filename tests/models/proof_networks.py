"""Proofs too slow for every run of the tests: real weights, PyTorch's newer exporter, and torch.compile."""

import json

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from uif_native._cli import main
from uif_native._formats.torch import backend
from uif_native.onnx import InferenceSession

from . import architectures as nets
from .support import (
    assert_agrees,
    assert_close,
    export,
    launches_of,
    normal,
    quantize_with_onnxruntime,
    reference,
    steps_of,
)

CATS = range(281, 286)  # ImageNet's domestic cats.


def preprocessed(photograph):
    pixels = np.asarray(Image.fromarray(photograph).resize((224, 224), Image.Resampling.BILINEAR)) / 255
    return (
        ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype(np.float32)
    )


def logits_of(network):
    return nets.Joined(lambda x, network: network(x).logits, network).eval()


@pytest.fixture(scope="module")
def cat():
    return preprocessed(skimage.data.chelsea())


@pytest.fixture(scope="module")
def resnet50():
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


@pytest.fixture(scope="module")
def exported(resnet50, cat):
    return export(logits_of(resnet50), cat)


def test_resnet50_agrees_with_onnx_runtime(exported, cat):
    session = assert_agrees(exported, {"x": cat})
    assert session.run(None, {"x": cat})[0].argmax() in CATS
    assert len(steps_of(session, {"x": cat})) == 53 + 3  # The convolutions, two pools and the classifier.


def test_the_command_names_the_cat(resnet50, exported, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resnet50.onnx").write_bytes(exported)
    resnet50.config.to_json_file("config.json")
    Image.fromarray(skimage.data.chelsea()).save("cat.jpg")
    assert main(["run", "resnet50.onnx", "cat.jpg", "--labels", "config.json", "--json"]) == 0
    best = json.loads(capsys.readouterr().out)["runs"][0]["outputs"][0]["top"][0][0]
    assert best["index"] in CATS and "cat" in best["label"]


def test_quantized_resnet50_agrees_with_its_dequantized_reference(exported, cat, tmp_path):
    images = [cat, preprocessed(skimage.data.astronaut()), preprocessed(skimage.data.coffee())]
    source = quantize_with_onnxruntime(exported, tmp_path, images, per_channel=True)
    session = InferenceSession(source)
    (actual,), (expected,) = session.run(None, {"x": cat}), reference(source, {"x": cat})
    assert actual.argmax() in CATS and expected.argmax() in CATS
    # The reference sums in float32 and we sum exactly, so some near ties round the other way, and fifty
    # layers spread those. The yardstick is the error of quantization itself.
    (unquantized,) = reference(exported, {"x": cat})
    assert np.linalg.norm(actual - expected) < 0.5 * np.linalg.norm(expected - unquantized)
    assert_close(actual, expected, 0.05)
    steps = steps_of(session, {"x": cat})
    assert (steps.count("QuantizeLinear"), steps.count("DequantizeLinear")) == (1, 1)


def test_resnet50_through_the_registered_back_end(resnet50, cat):
    with torch.no_grad():
        x = torch.from_numpy(cat)
        assert_close(
            torch.compile(resnet50, backend="uif_native")(x).logits.numpy(), resnet50(x).logits.numpy()
        )


def test_mobilenet_v2_at_full_size(cat):
    module = nets.seeded(
        lambda: logits_of(transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config()))
    )
    session = assert_agrees(export(module, cat), {"x": cat})
    joins = [launch.joins_last for launch in launches_of(session, {"x": cat})]
    assert joins == [False, True, True] * 17 + [False] * 3


@pytest.mark.parametrize(
    "architecture", [nets.resnet, nets.convnext, nets.shufflenet, nets.unet, nets.volumetric]
)
def test_the_dynamo_exporter_with_a_weight_file_and_varying_sizes(architecture, tmp_path):
    shape, path = nets.INPUT_SHAPES[architecture], tmp_path / "m.onnx"
    varying = dict.fromkeys((0, *range(2, len(shape))), torch.export.Dim.AUTO)
    example = (torch.from_numpy(normal(*shape)),)
    torch.onnx.export(nets.seeded(architecture), example, path, input_names=["x"], dynamic_shapes=(varying,))
    assert path.with_name("m.onnx.data").stat().st_size
    session = InferenceSession(path)
    for size in (shape, (3, shape[1], *(length + 8 for length in shape[2:]))):
        assert_agrees(path, {"x": normal(*size)}, session=session)


@pytest.mark.parametrize("architecture", [x for x in nets.INPUT_SHAPES if x not in (nets.resnet, nets.unet)])
def test_torch_compile_leaves_no_layer_to_pytorch(architecture):
    torch.compiler.reset()
    module, x = nets.seeded(architecture), torch.from_numpy(normal(*nets.INPUT_SHAPES[architecture]))
    with torch.no_grad():
        compiled = torch.compile(module, backend=backend, fullgraph=True)
        torch.testing.assert_close(compiled(x), module(x), rtol=1e-4, atol=1e-4)
        with torch.profiler.profile() as profile:
            compiled(x)
    assert not {event.name for event in profile.events()} & {"aten::convolution", "aten::addmm"}
