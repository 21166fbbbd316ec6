"""An ordinary extension module, built whole for each CPU variant."""

from ._native import smooth, variant

__all__ = ["smooth", "variant"]
