"""The exceptions, and everything of ONNX Runtime's that the package itself has."""

import sys
from typing import Any

from .. import _real
from .._errors import *  # noqa: F403

_package = sys.modules["uif_native.onnx"]
_INTERFACE = {
    name: getattr(_package, name)
    for name in (*_package.__all__, "__version__")
    if name not in ("backend", "capi", "install")
}
globals().update(_INTERFACE)


def __getattr__(name: str) -> Any:
    """The real package's tools import native helpers from here, such as `quantize_matmul_4bits`."""
    if name.startswith("_") or not _real.folders():
        raise AttributeError(f"uif-native's stand-in for onnxruntime.capi has no attribute {name!r}")
    return getattr(_real.load().capi._pybind_state, name)
