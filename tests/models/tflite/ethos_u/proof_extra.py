"""The `ethos-u` extra is enough by itself. `nox -s ethos_u` runs this before it installs anything else."""

import numpy as np
import onnx
import onnx.parser
from PIL import Image

from .support import assert_wholly_on_the_npu, export

GRAPH = """<ir_version: 10, opset_import: ["": 18]> test (float[N,3,H,W] x) => (float[] y) {
    c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r) }"""


def test_from_onnx_and_pictures_and_then_from_tflite(tmp_path, rng):
    source, pictures = onnx.parser.parse_model(GRAPH), tmp_path / "pictures"
    source.graph.initializer.append(onnx.numpy_helper.from_array(rng.random((8, 3, 3, 3), np.float32), "w"))
    pictures.mkdir()
    for number in range(10):
        Image.fromarray(rng.integers(0, 256, (40, 50, 3), np.uint8)).save(pictures / f"{number}.png")
    first = export(tmp_path, source, None, "--data", pictures, "--shape", "1x3x24x24")
    assert_wholly_on_the_npu(first)
    assert first.report["inputs"][0]["shape"] == [1, 24, 24, 3] and first.report["check"]["error"] < 0.02
    again = export(tmp_path, first.given, None, "--data", pictures)
    assert again.compiled == first.compiled and again.report["check"]["samples"] == 2
