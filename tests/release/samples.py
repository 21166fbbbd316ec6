"""An object of every public class that pickles, and the data and models that these tests share."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import uif_native as uif
import uif_native.onnx as ort


def integers(*shape, dtype="int8"):
    """By a formula, since NumPy may change what a seed draws."""
    values = (np.arange(math.prod(shape)) ** 2 * 7 + 3) % 61 - (0 if dtype == "uint8" else 30)
    return values.reshape(shape).astype(dtype)


def numbers(*shape, dtype="float32"):
    """Exact in every type, as are their short sums in float32."""
    return (integers(*shape) / 32).astype(dtype)


def quantized_input(*shape):
    return uif.Quantized(integers(*shape, dtype="uint8"), 1 / 16, 20)


def quantized_weight(*shape, axis=0):
    return uif.Quantized(integers(*shape), 2.0 ** -np.arange(5, 5 + shape[axis]), [0] * shape[axis], axis)


def model(nodes, shape, output_shape, **constants):
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)
        for name, sizes in (("x", shape), ("y", output_shape))
    )
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "sample", [x], [y], initializers, doc_string="about the graph")
    about = {"producer_name": "tests", "domain": "org.example", "doc_string": "about it", "model_version": 3}
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, **about)
    helper.set_model_props(made, {"licence": "none"})
    return made


def classifier():
    """Computes `classify`."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["features"], "convolution"),
        helper.make_node("ReduceMean", ["features"], ["y"], "mean", axes=[2, 3], keepdims=0),
    ]
    return model(nodes, ["batch", 3, "height", "width"], ["batch", 4], w=numbers(4, 3, 1, 1))


def classify(x):
    return x.mean((2, 3), np.float64) @ numbers(4, 3).T


def unsupported_model():
    made = model([helper.make_node("Divine", ["x"], ["y"], domain="org.example")], [1], [1])
    made.opset_import.append(helper.make_opsetid("org.example", 1))
    return made


BIAS = numbers(4)
REQUANTIZE = (0.11, 9, "uint8")

# How to make each layer, and its input.
LAYERS = {
    "linear": (partial(uif.Linear, numbers(4, 6)), numbers(3, 6)),
    "linear_float64": (
        partial(uif.Linear, numbers(4, 6, dtype="float64"), BIAS, activation="gelu"),
        numbers(2, 3, 6, dtype="float64"),
    ),
    "linear_float16": (
        partial(uif.Linear, numbers(4, 6, dtype="float16"), BIAS, activation="silu", device="auto"),
        numbers(3, 6),
    ),
    "linear_bfloat16": (
        partial(uif.Linear, numbers(4, 6, dtype=ml_dtypes.bfloat16), activation=uif.LeakyReLU(0.25)),
        numbers(3, 6, dtype=ml_dtypes.bfloat16),
    ),
    "linear_integers": (
        partial(uif.Linear, integers(4, 6), integers(4, dtype="int32"), activation=uif.Clamp(-500, 900)),
        integers(3, 6, dtype="uint8"),
    ),
    "linear_small_weights": (partial(uif.Linear, quantized_weight(4, 6), BIAS), numbers(3, 6)),
    "linear_requantized": (
        partial(uif.Linear, uif.Quantized(integers(4, 6, dtype="uint8"), 1 / 32, 25), requantize=REQUANTIZE),
        quantized_input(3, 6),
    ),
    "conv1d": (
        partial(uif.Conv1d, numbers(4, 2, 3), BIAS, 2, (1, 2), 2, 2, activation="tanh"),
        numbers(2, 4, 11),
    ),
    "conv2d_winograd": (
        partial(uif.Conv2d, numbers(4, 3, 3, 3), BIAS, padding=1, activation="relu", algorithm="winograd"),
        numbers(1, 3, 6, 7),
    ),
    "conv2d_channels_last": (
        partial(uif.Conv2d, numbers(3, 2, 3, 4), None, (2, 1), "same", layout="NHWC", weight_layout="HWIO"),
        numbers(1, 6, 7, 3),
    ),
    "conv2d_depthwise": (
        partial(
            uif.Conv2d, numbers(4, 1, 2, 2), None, 1, "same_lower", 1, 4, activation=uif.HardSigmoid(0.2)
        ),
        numbers(4, 5, 5),
    ),
    "conv2d_requantized": (
        partial(uif.Conv2d, quantized_weight(4, 3, 3, 3), BIAS, 1, ((0, 1), (2, 3)), requantize=REQUANTIZE),
        quantized_input(1, 3, 5, 5),
    ),
    "conv3d": (
        partial(
            uif.Conv3d, numbers(4, 2, 2, 3, 1), BIAS, padding="valid", layout="NDHWC", algorithm="direct"
        ),
        numbers(1, 3, 4, 5, 2),
    ),
    "conv_transpose1d": (
        partial(uif.ConvTranspose1d, numbers(4, 2, 3), BIAS, 3, 1, 2, 2, 2, activation="relu6"),
        numbers(1, 4, 5),
    ),
    "conv_transpose2d": (
        partial(uif.ConvTranspose2d, numbers(3, 3, 4, 2), BIAS, 2, "same", weight_layout="HWOI"),
        numbers(1, 2, 3, 4),
    ),
    "conv_transpose2d_quantized": (
        partial(uif.ConvTranspose2d, quantized_weight(2, 4, 2, 2, axis=1), stride=2, layout="NHWC"),
        quantized_input(1, 3, 3, 2),
    ),
    "conv_transpose3d": (
        partial(uif.ConvTranspose3d, numbers(2, 4, 2, 2, 2), BIAS, (1, 2, 2), algorithm="measure"),
        numbers(1, 2, 2, 3, 2),
    ),
}

# Each other class, and fields that its constructor takes by name.
RECORDS = {
    "clamp": (uif.Clamp, {"min": -1.5, "max": math.inf}),
    "leaky_relu": (uif.LeakyReLU, {"negative_slope": 0.3}),
    "hard_sigmoid": (uif.HardSigmoid, {"alpha": 0.2, "beta": 0.4}),
    "quantized": (
        uif.Quantized,
        {"values": integers(2, 3, dtype="uint8"), "scale": 0.25, "zero_point": 7, "axis": None},
    ),
    "quantized_by_channel": (
        uif.Quantized,
        {"values": integers(3, 2), "scale": [0.5, 0.25], "zero_point": [-1, 2], "axis": 1},
    ),
    "plan": (
        uif.Plan,
        {
            "algorithm": "winograd",
            "detail": "F(4x4,3x3)",
            "reason": "it is the cheapest",
            "variant": "avx2",
            "input_shape": (1, 3, 8, 8),
            "output_shape": (1, 4, 6, 6),
            "candidates": (("indirect", 900.0), ("winograd", 700.0)),
        },
    ),
    "node_arg": (ort.NodeArg, {"name": "x", "type": "tensor(float)", "shape": ["batch", 3, None]}),
    "model_metadata": (
        ort.ModelMetadata,
        {
            "producer_name": "tests",
            "graph_name": "sample",
            "domain": "org.example",
            "description": "about it",
            "graph_description": "about the graph",
            "version": 3,
            "custom_metadata_map": {"licence": "none"},
        },
    ),
    "session_options": (
        ort.SessionOptions,
        {
            "intra_op_num_threads": 2,
            "inter_op_num_threads": 3,
            "execution_mode": ort.ExecutionMode.ORT_PARALLEL,
            "graph_optimization_level": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
            "enable_cpu_mem_arena": False,
            "enable_mem_pattern": False,
            "log_severity_level": 4,
        },
    ),
}

ERRORS = {"device_error": uif.DeviceError, "unsupported_model_error": ort.UnsupportedModelError}
