"""Runs ONNX models, through ONNX Runtime's interface. Needs the `onnx` extra."""

from importlib import import_module
from typing import TYPE_CHECKING

from .._formats.onnx.support import UnsupportedModelError
from ._options import ExecutionMode, GraphOptimizationLevel, SessionOptions, get_available_providers
from ._session import InferenceSession, ModelMetadata, NodeArg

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

# It builds on the `onnx` package, which takes longer to import than most models take to load.
if TYPE_CHECKING:
    from . import backend
else:

    def __getattr__(name: str) -> object:
        if name != "backend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(".backend", __name__)
