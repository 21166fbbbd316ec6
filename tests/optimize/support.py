"""What the optimizer's tests share. Their references are ONNX Runtime, ONNX's checker and NumPy."""

import functools
from pathlib import Path

import numpy as np
import onnx
from models import architectures as nets
from models.support import export, normal, reference

ROOT = Path(__file__).parents[2]


def relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def error_of(changed, original, feeds):
    """That of the worst output. The changed model must be valid."""
    onnx.checker.check_model(changed, full_check=True)
    return max(map(relative_error, reference(changed, feeds), reference(original, feeds)))


def larger_feed(samples):
    """Of another batch and other sizes than the samples have."""
    return {"x": normal(3, samples.shape[1], *(size + 8 for size in samples.shape[2:]))}


def stored(model):
    return {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}


def operators(model):
    return [node.op_type for node in model.graph.node]


def multiply_adds(source, feeds):
    """From the shapes that ONNX Runtime gives each product's operands."""
    model = onnx.ModelProto()
    model.CopyFrom(source if isinstance(source, onnx.ModelProto) else onnx.load(source))
    products = [x for x in model.graph.node if x.op_type in ("Conv", "ConvTranspose", "MatMul", "Gemm")]
    names = list(dict.fromkeys(name for x in products for name in (*x.input[:2], x.output[0])))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays, total = dict(zip(names, reference(model, feeds), strict=True)), 0
    for node in products:
        x, weights, result = (arrays[name] for name in (*node.input[:2], node.output[0]))
        counted = x if node.op_type == "ConvTranspose" else result
        total += counted.size * (weights[0].size if "Conv" in node.op_type else x.shape[-1])
    return total


@functools.cache
def architecture(name, count=24):
    """One of the narrow networks, with sizes that may vary, and samples for it."""
    build = getattr(nets, name)
    samples = normal(count, *nets.INPUT_SHAPES[build][1:])
    return onnx.load_from_string(export(nets.seeded(build), samples[:2], dynamic=True)), samples
