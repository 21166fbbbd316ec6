"""Where ONNX Runtime defines the classes that it writes in Python."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._values import OrtDevice, OrtValue, copy_tensors

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session", "copy_tensors"]

Session = InferenceSession
