"""How exactly float32 work is done."""

from __future__ import annotations

import os

# The default is well within the bound of "fast", and there is no faster way to multiply.
_ALGORITHMS = {"strict": "direct", "default": "auto", "fast": "auto"}


def algorithm_for(precision: str) -> str:
    """The algorithm that layers get."""
    what, name = "precision", precision
    if precision == "default":
        what = "UIF_NATIVE_PRECISION"
        name = os.environ.get(what, "").strip().lower() or precision
    if not isinstance(name, str) or name not in _ALGORITHMS:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, _ALGORITHMS))}, not {name!r}")
    return _ALGORITHMS[name]
