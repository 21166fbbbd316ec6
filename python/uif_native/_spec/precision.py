"""How exactly float32 work is done."""

from __future__ import annotations

import os

PRECISIONS = ("strict", "default", "fast")
HALF = "float16"  # Only for a model, and only a GPU heeds it.
VARIABLE = "UIF_NATIVE_PRECISION"


def resolve(precision: str) -> str:
    """The precision in force, which for "default" is the environment's."""
    what, name = "precision", precision.lower() if isinstance(precision, str) else None
    if name == "default":
        what, precision = VARIABLE, os.environ.get(VARIABLE, "")
        name = precision.strip().lower() or name
    if name is None or name not in PRECISIONS:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    return name


def resolve_for_model(precision: str) -> str:
    return HALF if isinstance(precision, str) and precision.lower() == HALF else resolve(precision)


def algorithm_for(precision: str, algorithm: str = "auto") -> str:
    """The algorithm that a layer gets, if it asks for `algorithm`."""
    if resolve(precision) != "strict":
        return algorithm
    # The environment is for programs that cannot be edited, so it overrules them where an argument would not.
    if algorithm == "winograd" and precision.lower() == "strict":
        raise ValueError('precision="strict" rules out algorithm="winograd": leave out one of the two')
    return "direct"
