"""Compiles a model for Arm's Ethos-U NPUs, through a TFLite file and Vela. See docs/ethos-u.md."""

from .._extras import require

for _module in ("ethosu.vela", "ai_edge_litert", "tflite", "onnx", "PIL"):
    require(_module, extra="ethos-u")
