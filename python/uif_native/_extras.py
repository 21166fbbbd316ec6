"""Optional dependencies."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise  # It is installed, but broken.
        raise ImportError(
            f"this needs {error.name}, which comes with uif-native's {extra!r} extra: "
            f'in a clone of uif-native, run pip install ".[{extra}]"',
            name=error.name,
        ) from None
