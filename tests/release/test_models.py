"""A program written for release 50d3e85, which uses all of `uif_native.onnx` and the PyTorch back end."""

import importlib.metadata
import pkgutil
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import uif_native
import uif_native.onnx as ort
from uif_native.onnx import backend

from .samples import RECORDS, classifier, classify, numbers, unsupported_model

X = numbers(2, 3, 4, 5)


@pytest.mark.parametrize("form", ["path", "text", "bytes", "object"])
def test_a_session(form, tmp_path):
    model, path = classifier(), tmp_path / "model.onnx"
    onnx.save(model, path)
    session = ort.InferenceSession(
        path_or_bytes={"path": path, "text": str(path), "bytes": path.read_bytes(), "object": model}[form],
        sess_options=ort.SessionOptions(**RECORDS["session_options"][1]),
        providers=["CUDAExecutionProvider", ("CPUExecutionProvider", {})],
    )
    (y,) = session.run(output_names=["y"], input_feed={"x": X}, run_options=None)
    assert_allclose(y, classify(X), atol=1e-6)
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["batch", 3, "height", "width"])]
    assert session.get_outputs() == [ort.NodeArg(name="y", type="tensor(float)", shape=["batch", 4])]
    assert session.get_modelmeta() == ort.ModelMetadata(**RECORDS["model_metadata"][1])
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_the_enumerations():
    levels = {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_ALL": 99}
    assert {name: getattr(ort.GraphOptimizationLevel, name) for name in levels} == levels
    assert (ort.ExecutionMode.ORT_SEQUENTIAL, ort.ExecutionMode.ORT_PARALLEL) == (0, 1)


def test_an_unsupported_model():
    with pytest.raises(ValueError, match="Divine") as refusal:
        ort.InferenceSession(unsupported_model())
    assert isinstance(refusal.value, ort.UnsupportedModelError)
    assert not backend.is_compatible(unsupported_model())


def test_the_onnx_back_end():
    assert ort.backend is backend
    assert backend.supports_device(device="CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(model=classifier(), device="CPU")
    prepared = backend.prepare(model=classifier(), device="CPU")
    for outputs in (
        prepared.run(inputs=[X]),
        prepared.run({"x": X}),
        backend.run_model(model=classifier(), inputs=X, device="CPU"),
    ):
        assert outputs[0] is outputs["y"]
        assert_allclose(outputs[0], classify(X), atol=1e-6)
    node, info = onnx.helper.make_node("Relu", ["x"], ["y"]), [(X.dtype, X.shape)]
    (y,) = backend.run_node(node=node, inputs=[X], device="CPU", outputs_info=info, opset_version=14)
    assert_array_equal(y, np.maximum(X, 0))


def torch_back_end():
    """Its name; or where the package is built in place and has no entry points, what the name would load."""
    if importlib.metadata.entry_points(group="torch_dynamo_backends", name="uif_native"):
        return "uif_native"
    project = (Path(uif_native.__file__).parents[2] / "pyproject.toml").read_text()
    return pkgutil.resolve_name(re.search(r'torch_dynamo_backends\]\nuif_native = "(.*)"', project)[1])


def test_torch_compile():
    network, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval(), torch.tensor(X)
    compiled = torch.compile(network, backend=torch_back_end())
    with torch.no_grad():
        assert_allclose(compiled(x), network(x), atol=1e-5)
        with torch.profiler.profile() as profile:
            compiled(x)
    assert not any("conv" in event.name for event in profile.events())
