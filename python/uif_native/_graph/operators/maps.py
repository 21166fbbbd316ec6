"""The operators that take or give dictionaries, as scikit-learn's exports do. A map is one handle."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._backends.cpu.program import check_size
from ..._spec.narrow import HANDLE, OBJECT, STRING
from ..._spec.types import FLOAT32, INT64, Array, DType
from .. import texts
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Varying
from .host import host

_TARGETS: dict[str, DType] = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": HANDLE}


@operator("ai.onnx.ml.ZipMap", knows_narrow=True)
def zip_map(
    x: Value, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Work:
    labels: Sequence[Any] = classlabels_strings or classlabels_int64s

    def dictionaries(scores: Array) -> Array:
        if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
            raise ValueError(f"it needs rows of {len(labels)} scores, one for each label")
        rows = scores.tolist() if scores.ndim == 2 else [scores.tolist()]
        return texts.keep(list(map(dict, map(zip, itertools.repeat(labels), rows))))

    return host(dictionaries, HANDLE, ())._replace(narrow=OBJECT)


def _dictionary(handle: Array) -> Mapping[Any, Any]:
    found = texts.decode(handle).item()
    found = found[0] if isinstance(found, list) and len(found) == 1 else found  # ONNX Runtime takes both.
    if not isinstance(found, Mapping):
        raise ValueError(f"it takes one dict, not {type(found).__name__}")
    return found


def _row(values: Sequence[Any], dtype: DType) -> Array:
    return (texts.encode(list(map(str, values))) if dtype == HANDLE else np.array(values).astype(dtype))[None]


def _require_map(x: Value) -> DType:
    """The type of its values."""
    if x.narrow != OBJECT or x.item_dtype is None:
        raise TypeError("this operator needs a map that is one of the model's inputs")
    return x.item_dtype


@operator("ai.onnx.ml.DictVectorizer", knows_narrow=True)
def vectorize(
    x: Value, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Work:
    keys: Sequence[Any] = string_vocabulary or int64_vocabulary
    dtype = _require_map(x)

    def row(handle: Array) -> Array:
        given = _dictionary(handle)
        return _row([given.get(key, "" if dtype == HANDLE else 0) for key in keys], dtype)

    return host(row, dtype, (1, len(keys)))._replace(narrow=STRING if dtype == HANDLE else None)


@operator(
    "ai.onnx.ml.CastMap", knows_narrow=True, choices={"cast_to": _TARGETS, "map_form": ("DENSE", "SPARSE")}
)
def cast_map(x: Value, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Work:
    dtype, is_numeric = _TARGETS[cast_to], _require_map(x) != HANDLE
    check_size((max_map,), dtype)

    def row(handle: Array) -> Array:
        given = _dictionary(handle)
        if dtype == HANDLE and is_numeric:
            given = {key: f"{number:f}" for key, number in given.items()}
        keys = sorted(given) if map_form == "DENSE" else range(max_map)
        return _row([given.get(key, "0.f" if dtype == HANDLE else 0) for key in keys], dtype)

    return host(row, dtype, (1, Varying()))._replace(narrow=STRING if dtype == HANDLE else None)
