"""Writes a graph as a TFLite file: in float32, or in int8 where the graph is quantized."""

from .writer import Exported, fixed_inputs, write

__all__ = ["Exported", "fixed_inputs", "write"]
