"""Rules that write a quantized operator which Vela refused with others that it may take."""

from . import movement, reductions, resizing  # noqa: F401  Importing them fills the table.
from .table import RULES
from .windows import is_unrolled

__all__ = ["RULES", "is_unrolled"]
