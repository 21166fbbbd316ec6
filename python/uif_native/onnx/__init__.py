"""Runs convolutional ONNX models, through ONNX Runtime's interface. Needs the `onnx` extra."""

from uif_native._extras import require

require("onnx", extra="onnx")

from . import backend  # noqa: E402
from ._options import ExecutionMode, GraphOptimizationLevel, SessionOptions, get_available_providers  # noqa: E402
from ._session import InferenceSession, ModelMetadata, NodeArg  # noqa: E402
from ._support import UnsupportedModelError  # noqa: E402

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "SessionOptions",
    "UnsupportedModelError",
    "backend",
    "get_available_providers",
]
