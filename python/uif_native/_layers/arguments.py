"""Checks of single arguments that are not arrays."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

PICKLE_FORMAT = 1
MAX_SIZE = 2**39  # of a layer's axes and weights, so that no offset overflows


def quote(value: object) -> str:
    """A value for an error message, shortened if it is long."""
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray) and value.size < 100 else value)


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integer(value: Any, name: str, whole: object = None) -> int:
    """`value` as an int. `whole` is the argument that it is a part of."""
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    if whole is None or whole is value:
        raise TypeError(f"{name} must be an int, not {quote(value)}")
    raise TypeError(f"{name} must hold ints, but {quote(whole)} holds {quote(value)}")


def real(value: Any, name: str) -> float:
    is_number = hasattr(value, "__float__") and not isinstance(value, str | bytes | np.complexfloating)
    if not is_number or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a real number, not {quote(value)}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float: {quote(value)}") from None


def choice(value: object, name: str, choices: Collection[str]) -> str:
    """The choice that `value` names, in any letter case."""
    if isinstance(value, str):
        for candidate in (value, value.lower(), value.upper()):
            if candidate in choices:
                return candidate
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {quote(value)}")


def axis_index(axis: object, shape: tuple[int, ...]) -> int:
    index = integer(axis, "axis")
    if not -len(shape) <= index < len(shape):
        raise ValueError(f"axis {index} is out of range for shape {shape}")
    return index % len(shape)


def pickled_fields(state: Mapping[str, Any], owner: object) -> dict[str, Any]:
    """The fields of a pickle, once its format is known to be readable."""
    fields = dict(state)
    version = fields.pop("format", None)
    if version != PICKLE_FORMAT:
        raise ValueError(
            f"this {type(owner).__name__} was pickled in format {quote(version)}, and this release reads "
            f"format {PICKLE_FORMAT}: upgrade uif-native"
        )
    return fields
