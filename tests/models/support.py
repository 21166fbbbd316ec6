"""Builds small models, and compares their results with ONNX Runtime's."""

import io
import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from uif_native._formats.onnx.reader import read
from uif_native._formats.onnx.writer import write
from uif_native._graph.simplify import simplify
from uif_native.onnx import InferenceSession


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def model(signature, body, opset=18, **constants):
    """A model from ONNX's text syntax. A constant given as a tuple is random data of that shape."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.example": 1]>'
    parsed = onnx.parser.parse_model(f"{header} test {signature} {{ {body} }}")
    for seed, (name, value) in enumerate(constants.items(), 1):
        array = normal(*value, seed=seed) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parsed


def unary_model(body, opset=18, **constants):
    """From a float32 `x` of any shape to `y`."""
    return model("(float[] x) => (float[] y)", body, opset, **constants)


def reference_session(source):
    """Without optimizations, so that a quantized model is computed in float32, as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_reuse = False  # It would trust that sizes of one name are equal.
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options)


def reference(source, feeds):
    return reference_session(source).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-4):
    """Within `tolerance` of the largest expected value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def assert_agrees(source, feeds, tolerance=1e-4, session=None):
    session = session or InferenceSession(source)
    for actual, expected in zip(session.run(None, feeds), reference(source, feeds), strict=True):
        assert_close(actual, expected, tolerance)
    return session


def simplified(source):
    """The model as the graph writes it out again, which must be valid ONNX."""
    network, header = read(source)
    simplify(network.graph)
    written = write(network, header.opset)
    shaped = onnx.shape_inference.infer_shapes(written, check_type=True, strict_mode=True)
    for port in (*shaped.graph.input, *shaped.graph.output):
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.shape.SetInParent()  # Only the checker insists on a rank.
    onnx.checker.check_model(shaped)
    return written


def assert_written_agrees(source, feeds, tolerance=1e-4):
    for actual, expected in zip(reference(simplified(source), feeds), reference(source, feeds), strict=True):
        assert_close(actual, expected, tolerance)


def launches_of(session, feeds):
    model = session._model
    return model._program.trace(model._accept(model._in_order(feeds)), rehearse=True)


def steps_of(session, feeds):
    """What a run does: "copy" for a mere move, else the step's name in a profile. A chain counts once."""
    launches = [launch for launch in launches_of(session, feeds) if not launch.joins_last]
    return ["copy" if launch.algorithm == "copy" else launch.operator for launch in launches]


def export(module, x, opset=17, dynamic=False):
    """The bytes that PyTorch's TorchScript exporter writes."""
    import torch

    axes = {"x": {0: "batch"} | {axis: f"size{axis}" for axis in range(2, x.ndim)}} if dynamic else None
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            (torch.from_numpy(x),),
            file,
            input_names=["x"],
            opset_version=opset,
            dynamic_axes=axes,
            dynamo=False,
        )
    return file.getvalue()


def quantize_with_onnxruntime(source, folder, images, name="x", **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{name: image} for image in images])

        def get_next(self):
            return next(self.feeds, None)

    path = folder / "quantized.onnx"
    quantization.quantize_static(onnx.load_from_string(source), path, Reader(), **options)
    return path.read_bytes()
