"""One extension module, holding a kernel for each CPU variant."""

from ._native import squared_distance, variant

__all__ = ["squared_distance", "variant"]
