"""The operators of ai.onnx.ml, which scikit-learn, XGBoost and LightGBM are exported to.

Their specification leaves much open, and those exporters are written against ONNX Runtime, so we follow it.
"""

# ruff: noqa: F401
from . import categories, features, linear, support_vectors, trees
