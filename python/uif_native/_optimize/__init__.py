"""Makes models smaller and faster. The tools change a simplified graph, and write it as ONNX."""

from .._extras import require

require("onnx", extra="onnx")  # The optimize extra adds only PyTorch, which is large.
