"""Runs in AMD Quark's own environment: `quantize MODEL SAMPLES.npy OUT [cle]`, or `refine MODEL...`."""

import sys

import numpy as np
import onnx
from onnxruntime.quantization.onnx_model import ONNXModel
from quark.onnx import CLEConfig, ModelQuantizer
from quark.onnx.postprocess.refinement.refine import adjust_quantize_info
from quark.onnx.quantization.config.custom_config import XINT8_QCONFIG
from quark.onnx.quantization.quant_utils import remove_qdq_op_type


class Reader:
    def __init__(self, name, samples):
        self._feeds = ({name: sample[None]} for sample in samples)

    def get_next(self):
        return next(self._feeds, None)


def quantize(source, samples, result, equalizes=""):
    XINT8_QCONFIG.algo_config = [CLEConfig()] if equalizes else []
    reader = Reader(onnx.load(source).graph.input[0].name, np.load(samples))
    ModelQuantizer(XINT8_QCONFIG).quantize_model(source, result, reader)


def refine(*paths):
    """Quark's last pass, which moves each scale that AMD's compilers would not take."""
    remove_qdq_op_type.extend(["Clip", "Relu", "LeakyRelu", "PRelu"])  # Its quantizer does so first.
    for path in paths:
        onnx.save(adjust_quantize_info(ONNXModel(onnx.load(path))).model, path)


if __name__ == "__main__":
    {"quantize": quantize, "refine": refine}[sys.argv[1]](*sys.argv[2:])
