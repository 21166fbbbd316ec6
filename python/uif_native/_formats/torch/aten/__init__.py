"""ATen operators in terms of the graph's. Each function takes the ATen operator's own arguments."""

from . import attention, creation, elementwise, images, indexing, layers, normalization, views  # noqa: F401
from .table import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
