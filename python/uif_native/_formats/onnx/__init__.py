"""Reads and writes ONNX files."""

from ..._extras import require

require("google.protobuf", extra="onnx")
