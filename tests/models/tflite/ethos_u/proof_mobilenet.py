"""MobileNetV2 from PyTorch, against TensorFlow's conversion of the same weights, in `nox -s ethos_u`."""

import csv
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from torch import nn

from ... import architectures as nets
from ...support import export as export_onnx
from ...support import normal
from .support import assert_wholly_on_the_npu, command, error_of, export, operators_in, real_answers

SAMPLES = normal(11, 3, 224, 224)


def in_pytorch(pads_as_tensorflow):
    """Without that, a strided layer pads both sides, as torchvision's does."""
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=pads_as_tensorflow)
    network = nets.seeded(lambda: transformers.MobileNetV2ForImageClassification(config))
    return nets.Joined(lambda x, network: network(x).logits, network).eval()


@pytest.fixture(scope="module")
def in_keras():
    """Vela compresses weights, so its cycles depend on their values."""
    model, module = keras.applications.MobileNetV2(weights=None, classifier_activation=None), in_pytorch(True)
    parts = [x for x in module.modules() if isinstance(x, nn.Conv2d | nn.BatchNorm2d | nn.Linear)]
    for layer, part in zip((x for x in model.layers if x.weights), parts, strict=True):
        arrays = [x.numpy() for x in part.state_dict().values() if x.ndim]
        if isinstance(part, nn.Conv2d):
            arrays = [arrays[0].transpose((2, 3, 0, 1) if part.groups > 1 else (2, 3, 1, 0))]
        layer.set_weights([arrays[0].T, arrays[1]] if isinstance(part, nn.Linear) else arrays)
    with torch.no_grad():
        expected = module(torch.from_numpy(SAMPLES[:1])).numpy()
    assert error_of(np.asarray(model(np.moveaxis(SAMPLES[:1], 1, -1))), expected) < 1e-3
    return model


@pytest.fixture(scope="module")
def converted(in_keras):
    converter = tf.lite.TFLiteConverter.from_keras_model(in_keras)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.moveaxis(x, 0, -1)[None]] for x in SAMPLES[1:])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def cycles_of(data, target, folder):
    (folder / "theirs.tflite").write_bytes(data)
    vela = [sys.executable, "-m", "ethosu.vela", "theirs.tflite", f"--accelerator-config={target}"]
    subprocess.run(vela, cwd=folder, check=True, capture_output=True)
    assert operators_in((folder / "output/theirs_vela.tflite").read_bytes()) == ["ethos-u"]
    (summary,) = csv.DictReader(next(folder.glob("output/*.csv")).read_text().splitlines())
    return int(summary["cycles_total"])


@pytest.mark.parametrize("pads_as_tensorflow", [False, True])
@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u55-256", "ethos-u65-256", "ethos-u85-256"])
def test_cycles(target, pads_as_tensorflow, converted, tmp_path, capsys):
    module = in_pytorch(pads_as_tensorflow)
    result = export(tmp_path, export_onnx(module, SAMPLES[:1]), SAMPLES[1:], target=target)
    assert_wholly_on_the_npu(result)
    with torch.no_grad():
        error = error_of(*real_answers(result, SAMPLES[:1]), module(torch.from_numpy(SAMPLES[:1])).numpy())
    ours, theirs = result.report["cycles"], cycles_of(converted, target, tmp_path)
    with capsys.disabled():
        print(f"\n{target}, {pads_as_tensorflow=}: {ours:,} cycles against {theirs:,}; error {error:.3f}")
    assert ours <= 1.05 * theirs and error < 0.15


def test_tensorflows_own_file_costs_no_more_through_the_command(converted, tmp_path):
    result = export(tmp_path, converted)
    assert_wholly_on_the_npu(result)
    assert result.report["cycles"] == cycles_of(converted, "ethos-u55-128", tmp_path)
    assert result.report["check"]["error"] == 0


def test_from_keras(in_keras, tmp_path):
    in_keras.save(tmp_path / "model.keras")
    np.save(tmp_path / "samples.npy", np.moveaxis(SAMPLES, 1, -1))
    output = tmp_path / "out.tflite"
    command(
        tmp_path / "model.keras",
        "--target",
        "ethos-u55-128",
        "--data",
        tmp_path / "samples.npy",
        "-o",
        output,
    )
    assert operators_in(output.read_bytes()) == ["ethos-u"]
