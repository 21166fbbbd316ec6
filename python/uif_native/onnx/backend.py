"""ONNX's standard back-end interface: `backend.prepare(model).run(inputs)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._extras import require
from .._formats.onnx.files import Source
from .._formats.onnx.parsing import NEWEST_OPSET
from .._formats.onnx.reader import checked
from .._formats.onnx.support import UnsupportedModelError
from ._session import InferenceSession

require("onnx", extra="onnx")

import onnx  # noqa: E402
from onnx.backend import base  # noqa: E402

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or the one array."""
        if not isinstance(inputs, Mapping):
            names = [described.name for described in self._session.get_inputs()]
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(values) != len(names):
                raise ValueError(f"the model's inputs are {names}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        outputs: tuple[Any, ...] = self._outputs(*self._session.run(None, inputs))
        return outputs


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether all of the model's operators, attributes and types are supported."""
    try:
        checked(model)
    except UnsupportedModelError:
        return False
    return supports_device(device)


def prepare(model: Source | InferenceSession, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    if not supports_device(device):
        raise ValueError(f"device={device!r} is not supported: use 'CPU'")
    return _Prepared(model if isinstance(model, InferenceSession) else InferenceSession(model))


def run_model(
    model: Source | InferenceSession, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


run = run_model  # ONNX Runtime's name for it


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node, at `opset_version` if that is given and otherwise at the newest."""
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    helper = onnx.helper
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = kwargs.get("opset_version", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
    graph = helper.make_graph([node], "node", described, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return run_model(onnx.shape_inference.infer_shapes(model), feeds, device)
