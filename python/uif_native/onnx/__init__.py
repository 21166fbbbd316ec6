"""Runs convolutional ONNX models, through ONNX Runtime's interface. Needs the `onnx` extra."""

from uif_native._extras import require

require("onnx", extra="onnx")

from . import backend  # noqa: E402
from ._session import InferenceSession, NodeArg  # noqa: E402
from ._support import UnsupportedModelError  # noqa: E402

__all__ = ["InferenceSession", "NodeArg", "UnsupportedModelError", "backend"]
