"""Rules that write a quantized operator which Vela refused with others that it may take."""

from . import movement, reductions, resizing, windows  # noqa: F401  Importing them fills the table.
from .table import RULES

__all__ = ["RULES"]
