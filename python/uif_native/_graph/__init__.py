"""The graph runner behind `uif_native.onnx` and the `torch.compile` back end.

A front end builds a `Graph` of ONNX operators. `passes` simplifies it and packs its weights, once. `plan`
then turns it, for each set of input shapes, into a flat list of native calls over one block of memory.
"""

from . import ops as ops  # Importing the operators registers them.
