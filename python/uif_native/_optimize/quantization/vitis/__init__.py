"""Static int8 as AMD's Vitis AI takes it: around zero, with one power of two for each tensor's scale.

A tensor's *position* is its number of fractional bits, so its scale is 2 ** -position.
"""

from .form import Vitis

__all__ = ["Vitis"]
