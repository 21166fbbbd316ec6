"""Operators that look categories up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._backends.cpu.program import check_size
from ...._spec.narrow import STRING, narrow_name
from ...._spec.types import FLOAT32, INT64, Array, DType
from ...builder import Builder
from ...graph import Value, Work
from ...holding import constant, held, released, true_dtype
from ...registry import expansion, operator
from ..arithmetic import as_type
from ..host import host
from ..shapes import integers

_TEXT = np.dtype(object)
# By the end of an attribute's name: the type of its elements, their annotation, and the default.
_KINDS: dict[str, tuple[DType, str, Any]] = {
    "int64": (INT64, "int", -1),
    "float": (FLOAT32, "float", -0.0),
    "string": (_TEXT, "str", "_Unused"),
}
_TABLES = {
    **{
        f"{side}_{kind}s": f"Sequence[{name}]"
        for side in ("keys", "values")
        for kind, (_, name, _) in _KINDS.items()
    },
    **{f"default_{kind}": name for kind, (_, name, _) in _KINDS.items()},
    **dict.fromkeys(("keys_tensor", "values_tensor", "default_tensor"), "Array"),
}


def _kind(x: Value | Array) -> str:
    narrow = x.narrow if isinstance(x, Value) else narrow_name(x.dtype)
    return "string" if narrow == STRING else "float" if x.dtype.kind == "f" else "int64"


def _look_up(x: Value, keys: Array, values: Array, default: Any) -> Work:
    """NaN finds NaN, and of two equal keys the last counts."""
    if len(keys) != len(values) or _kind(x) != _kind(keys):
        raise ValueError(
            f"it has {len(keys)} {_kind(keys)} keys and {len(values)} values, and is given {_kind(x)}"
        )
    order = held(keys).argsort(kind="stable")
    ordered = held(keys)[order]
    results = held(np.concatenate([np.array([default], values.dtype), values[order]]))

    def find(sought: Array) -> Array:
        ends = ordered.searchsorted(sought, "right")
        found = ordered[ends - 1] if len(ordered) else sought
        return np.asarray(results[ends * ((found == sought) | ((found != found) & (sought != sought)))])

    return host(find, results.dtype, x.shape)._replace(narrow=narrow_name(values.dtype))


@operator("ai.onnx.ml.CategoryMapper", knows_narrow=True)
def map_categories(
    x: Value,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Work:
    numbers, texts = np.array(cats_int64s, INT64), np.array(cats_strings, _TEXT)
    return (
        _look_up(x, texts, numbers, default_int64)
        if x.narrow == STRING
        else _look_up(x, numbers, texts, default_string)
    )


@expansion("ai.onnx.ml.LabelEncoder", more_attributes=_TABLES, knows_narrow=True)
def encode_labels(add: Builder, x: Value, *, classes_strings: Sequence[str] = (), **given: Any) -> Value:
    def table(side: str) -> Array:
        found = [
            np.array(given[name], dtype)
            for kind, (dtype, _, _) in _KINDS.items()
            if (name := f"{side}_{kind}s") in given
        ]
        found += [given[name].ravel() for name in given.keys() & {f"{side}_tensor"}]
        if len(found) != 1:
            raise ValueError(f"it needs one list of {side}, not {len(found)}")
        return found[0]

    if classes_strings:  # Its first version numbers these, or names the numbers.
        texts, numbers = ("keys", "values") if x.narrow == STRING else ("values", "keys")
        given |= {f"{texts}_strings": classes_strings, f"{numbers}_int64s": list(range(len(classes_strings)))}
    keys, values = table("keys"), table("values")
    default = given.get(f"default_{_kind(values)}", _KINDS[_kind(values)][2])
    work = _look_up(x, keys, values, given["default_tensor"].item() if "default_tensor" in given else default)
    return add.node("ai.onnx.ml.LabelEncoder", [x], given, work)[0]


@expansion("ai.onnx.ml.OneHotEncoder", knows_narrow=True)
def encode_one_hot(
    add: Builder,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Value:
    is_text = x.narrow == STRING
    given = np.array(cats_strings, _TEXT) if is_text else np.array(cats_int64s, INT64)
    categories = held(given)
    if not len(categories):
        raise ValueError(f"an input of {_kind(x)} needs cats_{'strings' if is_text else 'int64s'}")
    if zeros:
        keys = add("Unsqueeze", as_type(add, x, categories.dtype), integers(-1))
        return add("Cast", add("Equal", keys, constant(given)), to=FLOAT32)

    def mark(values: Array) -> Array:
        check_size((*values.shape, len(categories)), FLOAT32)
        marks: Array = values.astype(categories.dtype)[..., None] == categories
        if not (is_known := marks.any(-1)).all():
            lost = released(values[~is_known][:1], true_dtype(x)).item()
            raise ValueError(f"{lost!r} is none of its categories: set zeros=1 to allow that")
        return marks

    attributes = {"cats_int64s": cats_int64s, "cats_strings": cats_strings, "zeros": zeros}
    work = host(mark, FLOAT32, lambda: (*x.sizes, len(categories)))
    return add.node("ai.onnx.ml.OneHotEncoder", [x], attributes, work)[0]
