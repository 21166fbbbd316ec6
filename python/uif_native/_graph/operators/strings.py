"""Operators on strings, in Python. Moving and comparing strings needs none of these: see `texts`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._backends.cpu.program import check_size
from ..._spec.narrow import HANDLE, STRING
from ..._spec.types import BOOL, FLOAT32, INT64, Array
from .. import texts
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Varying, broadcast
from .host import host

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
# RE2's classes that Python would silently read as something else.
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")


def _require_strings(*values: Value) -> None:
    for value in values:
        if value.narrow != STRING:
            raise TypeError(f"this operator needs strings, not {value.narrow or value.dtype}")


@operator("StringConcat")
def concatenate(x: Value, y: Value) -> Work:
    def joined(a: Array, b: Array) -> Array:
        check_size(np.broadcast_shapes(a.shape, b.shape), HANDLE)
        return texts.encode(texts.decode(a) + texts.decode(b))

    _require_strings(x, y)
    return host(joined, HANDLE, lambda: broadcast(x.sizes, y.sizes))


@operator("StringSplit", outputs=2)
def split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> Work:
    def pieces(handles: Array) -> tuple[Array, Array]:
        parts: list[list[str]] = [
            text.split(delimiter or None, maxsplit) if text else [] for text in texts.decode(handles).flat
        ]
        width = max(map(len, parts), default=0)
        check_size((len(parts), width), HANDLE)
        table = texts.encode([row + [""] * (width - len(row)) for row in parts])
        return table.reshape(*handles.shape, width), np.reshape([len(row) for row in parts], handles.shape)

    _require_strings(x)
    return host(pieces, HANDLE, lambda: (*x.sizes, Varying()), [(INT64, x.shape)])


@operator("StringNormalizer", choices={"case_change_action": _CASES})
def normalize(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",  # Unicode's own case rules serve every locale.
    stopwords: Sequence[str] = (),
) -> Work:
    folded = _CASES["NONE" if is_case_sensitive else "LOWER"]
    dropped, change = set(map(folded, stopwords)), _CASES[case_change_action]

    def kept(handles: Array) -> Array:
        if handles.shape[:-1] not in ((), (1,)) or not handles.ndim:
            raise ValueError("it takes one row of strings")
        words = [change(word) for word in texts.decode(handles).flat if folded(word) not in dropped]
        return texts.encode(words or [""]).reshape(*handles.shape[:-1], -1)

    _require_strings(x)
    return host(kept, HANDLE, lambda: (*x.sizes[:-1], Varying()))


@operator("RegexFullMatch")
def match(x: Value, *, pattern: str = "") -> Work:
    _require_strings(x)
    try:
        if _POSIX_CLASS.search(pattern):
            raise re.error("classes such as [:alpha:] are not supported")
        whole = re.compile(pattern, re.ASCII).fullmatch  # As in RE2, \w and \d are ASCII's.
    except re.error as error:
        raise ValueError(f"pattern={pattern!r} cannot be read by Python's re: {error}") from None
    return host(
        lambda a: np.reshape([bool(whole(text)) for text in texts.decode(a).flat], a.shape), BOOL, x.shape
    )


def _pooled_grams(pool: Sequence[Any], starts: Sequence[int]) -> list[tuple[Any, ...]]:
    """The pool has all the 1-grams, then the 2-grams, and so on."""
    grams = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise ValueError(f"ngram_counts={list(starts)} does not divide a pool of {len(pool)}")
        grams += [tuple(pool[first : first + length]) for first in range(start, end, length)]
    return grams


@operator("TfIdfVectorizer", choices={"mode": ("TF", "IDF", "TFIDF")})
def count_grams(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Work:
    grams = _pooled_grams(
        texts.encode(pool_strings).tolist() if x.narrow == STRING else pool_int64s, ngram_counts
    )
    if len(grams) != len(ngram_indexes) or min(ngram_indexes, default=-1) < 0 or min_gram_length < 1:
        raise ValueError(f"its {len(grams)} n-grams need as many ngram_indexes, none negative, and a length")
    columns, width = dict(zip(grams, ngram_indexes, strict=True)), max(ngram_indexes) + 1
    if weights and len(weights) < width:
        raise ValueError(f"{len(weights)} weights are too few for {width} columns")
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)

    def found(row: list[int]) -> Counter[int | None]:
        return Counter(
            columns.get(tuple(row[first : first + (length - 1) * step + 1 : step]))
            for length in lengths
            for step in range(1, min(max_skip_count, len(row)) + 2 if length > 1 else 2)
            for first in range(len(row) - (length - 1) * step)
        )

    def frequencies(tokens: Array) -> Array:
        if tokens.ndim > 2:
            raise ValueError("it takes a row of tokens, or a batch of rows")
        check_size((*tokens.shape[:-1], width), FLOAT32)
        counts = np.zeros((*tokens.shape[:-1], width), FLOAT32)
        for row, out in zip(np.atleast_2d(tokens).tolist(), np.atleast_2d(counts), strict=True):
            for column, count in found(row).items():
                if column is not None:
                    out[column] = 1 if mode == "IDF" else count
        return counts * np.array(weights[:width], FLOAT32) if weights and mode != "TF" else counts

    return host(frequencies, FLOAT32, lambda: (*x.sizes[:-1], width))
