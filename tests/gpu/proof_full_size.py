"""MobileNetV2, ResNet-18 and MiniLM at full size, on the device that UIF_NATIVE_TEST_GPU names."""

import functools

import pytest
import transformers
from huggingface_hub import hf_hub_download
from models import architectures as nets
from models import narrow_transformers
from models.support import assert_close, export, normal, reference
from test_models import assert_agrees, devices_of, tokens

import uif_native as uif

RESNET_18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
CONFIGURATIONS = {
    "mobilenet_v2": transformers.MobileNetV2Config(num_labels=1000),
    "resnet_18": transformers.ResNetConfig(**RESNET_18, num_labels=1000),
}
IMAGE = normal(1, 3, 224, 224)


@functools.cache
def exported(name):
    def logits():
        network = transformers.AutoModelForImageClassification.from_config(CONFIGURATIONS[name])
        return nets.Joined(lambda x, network: network(x).logits, network)

    return export(nets.seeded(logits), IMAGE)


@pytest.mark.parametrize("name", CONFIGURATIONS)
@pytest.mark.parametrize(("precision", "tolerance"), [("default", 1e-4), ("float16", 3e-2)])
def test_it_agrees_with_the_cpu(gpu, name, precision, tolerance):
    loaded = uif.load(exported(name), device=gpu, precision=precision)
    for expected in (uif.load(exported(name))(IMAGE), reference(exported(name), {"x": IMAGE})[0]):
        assert_close(loaded(IMAGE), expected, tolerance)
    assert {step.device for step in loaded.plan()} == {gpu}


def test_the_published_minilm_and_the_newer_exporters_bert(gpu):
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for source in (published, narrow_transformers.exported(narrow_transformers.bert)[2]):
        loaded = uif.load(source, device=gpu)
        inputs = tokens(2, 19)[: len(loaded.inputs)]
        assert_agrees(loaded, source, inputs)
        assert set(devices_of(loaded, *inputs)) == {gpu}
