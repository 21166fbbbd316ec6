"""Follows which narrow type each value stands for. Most operators see only the type that holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._spec.narrow import NARROW, STRING, narrow_dtype, narrow_name
from .._spec.types import Array, DType
from . import texts
from .graph import Value


def held(array: Array) -> Array:
    name = narrow_name(array.dtype)
    if name is None:
        return array
    return texts.encode(array) if name == STRING else array.astype(NARROW[name].held)


def released(array: Array, dtype: DType) -> Array:
    """Undoes `held`."""
    if dtype.kind == "O":
        return texts.decode(array)
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def constant(array: Array, name: str = "") -> Value:
    """Of any type."""
    value = Value.of(held(array), name)
    value.narrow = narrow_name(array.dtype)
    return value


def true_dtype(value: Value) -> DType:
    return narrow_dtype(value.narrow) if value.narrow in NARROW else value.dtype


def widened(attributes: Mapping[str, Any]) -> tuple[Mapping[str, Any], DType | None]:
    """The attributes in wide types; and the type that one of them names or has, which is the result's."""
    for name in ("dtype", "output_dtype", "output_datatype", "value"):
        given = attributes.get(name)
        if isinstance(given, np.ndarray):
            return {**attributes, name: held(given)}, given.dtype
        if isinstance(given, np.dtype):
            narrow = narrow_name(given)
            return {**attributes, name: NARROW[narrow].held if narrow else given}, given
    return attributes, None


def inherit(results: Sequence[Value], inputs: Sequence[Value | None], named: DType | None) -> None:
    """A result stands for the type that was named, or for that of the first input which is held alike."""
    for result in results:
        if named is not None:
            narrow = narrow_name(named)
            result.narrow = narrow if narrow and NARROW[narrow].held == result.dtype else None
        elif result not in inputs:
            result.narrow = next((x.narrow for x in inputs if x and x.dtype == result.dtype), None)
