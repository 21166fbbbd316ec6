"""The typed graph that every front end builds, and the model that runs it.

`assembly` makes a graph of ONNX's operators, `simplify` tidies it without leaving ONNX, and `lower` turns it
into steps for a back end. All of that happens once a model.
"""

from . import operators as operators  # Importing them registers them.
