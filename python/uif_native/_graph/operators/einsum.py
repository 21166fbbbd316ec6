"""Einsum, as transposes, sums and matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..._spec.types import INT32, Array
from ..builder import Builder
from ..graph import Value
from ..registry import expansion
from ..sizes import Size
from .host import host
from .shapes import integers

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_LIKELY_SIZE = 64  # of an axis that varies, for choosing what to multiply first
_MOST_CANDIDATES, _MOST_AXES = 8, 64


class _Term(NamedTuple):
    """A value, and a label for each of its axes. An ellipsis's axes are "-1", "-2" and so on from its end."""

    value: Value
    labels: list[str]

    def size(self, label: str) -> Size | None:
        return None if self.value.shape is None else self.value.shape[self.labels.index(label)]


@expansion("Einsum")
def einsum(add: Builder, *operands: Value, equation: str) -> Value:
    texts, wanted = _parse(equation, len(operands))
    dtype = operands[0].dtype
    if any(x.dtype != dtype for x in operands) or dtype.kind == "b":
        raise ValueError(f"the operands must be numbers of one type, not {[str(x.dtype) for x in operands]}")
    if any(x.shape is None and "..." in text for x, text in zip(operands, texts, strict=True)):
        work = host(functools.partial(_of_any_rank, texts, wanted), dtype, None)
        return add.node("Einsum", operands, {"equation": equation}, work)[0]

    # ONNX has no sums or products of narrower integers. They wrap around alike in a wider type.
    values = [add("Cast", x, to=INT32) if dtype.itemsize < 4 else x for x in operands]
    terms = [_without_repeats(add, _labelled(add, x, text)) for x, text in zip(values, texts, strict=True)]
    spread = max(sum(not label.isalpha() for label in term.labels) for term in terms)
    output = _labels(wanted, spread)
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output)
        rest = [term for place, term in enumerate(terms) if place not in (first, second)]
        terms = [_product(add, terms[first], terms[second], _needed(rest, output)), *rest]
    result = _arranged(add, _summed(add, terms[0], output), output)
    return result if result.dtype == dtype else add("Cast", result, to=dtype)


def _parse(equation: str, count: int) -> tuple[list[str], str]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != count or not all(map(_TERM.fullmatch, [*texts, wanted])):
        raise ValueError(f"equation={equation!r} is not one of letters and ellipses for {count} operands")
    if (longest := max(len(text.replace("...", "")) for text in texts)) > _MOST_AXES:
        raise ValueError(f"a term of its equation has {longest} letters, and the limit is {_MOST_AXES}")
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in set(given) if x.isalpha() and given.count(x) == 1))
    if any(given.count(x) == 0 or wanted.count(x) > 1 for x in wanted if x.isalpha()):
        raise ValueError(
            f"the output of equation={equation!r} repeats a letter, or has one that no operand has"
        )
    return texts, wanted


def _of_any_rank(texts: list[str], wanted: str, *arrays: Array) -> Array:
    """NumPy refuses to sum over an ellipsis, so one that the output lacks is kept until the end."""
    is_kept = "..." in wanted
    result: Array = np.einsum(f"{','.join(texts)}->{'' if is_kept else '...'}{wanted}", *arrays)
    return np.array(result if is_kept else result.sum(tuple(range(result.ndim - len(wanted)))))


def _labels(text: str, spread: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    return [*before, *(map(str, range(-spread, 0)) if ellipsis else ()), *after]


def _labelled(add: Builder, x: Value, text: str) -> _Term:
    if x.shape is None and text:  # This checks its rank in each run, and so makes it known.
        x = add("Transpose", x, perm=list(range(len(text))))
    elif x.shape is None:
        x = add("Reshape", x, integers())
    labels = _labels(text, x.rank - len(text.replace("...", "")))
    if len(labels) != x.rank:
        raise ValueError(f"the term {text!r} does not suit an operand of shape {x.shape}")
    return _Term(x, labels)


def _arranged(add: Builder, term: _Term, labels: Sequence[str]) -> Value:
    """Its axes in that order, with one of size 1 for each label that it lacks."""
    x, order = term.value, [term.labels.index(label) for label in labels if label in term.labels]
    x = x if order == sorted(order) else add("Transpose", x, perm=order)
    lacking = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return add("Unsqueeze", x, integers(*lacking)) if lacking else x


def _sizes(add: Builder, x: Value, start: int, end: int) -> Value:
    return add("Shape", x, start=start, end=end)


def _reshaped(add: Builder, x: Value, *parts: Value) -> Value:
    return add("Reshape", x, add("Concat", *parts, axis=0), allowzero=1)


def _count(add: Builder, x: Value, start: int, end: int) -> Value:
    """The product of those sizes, as a vector of one element."""
    sizes = [_sizes(add, x, axis, axis + 1) for axis in range(start, end)]
    return functools.reduce(lambda a, b: add("Mul", a, b), sizes) if sizes else Value.of(integers(1))


def _without_repeats(add: Builder, term: _Term) -> _Term:
    """A square's diagonal is every (n + 1)th of its elements."""
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        x, last = add("Transpose", x, perm=others + pair), len(others)
        n = _sizes(add, x, last, last + 1)
        flat = _reshaped(add, x, _sizes(add, x, 0, last), add("Mul", n, n))
        x = add("Slice", flat, integers(0), integers(2**63 - 1), integers(last), add("Add", n, integers(1)))
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return _Term(x, labels)


def _summed(add: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = add("ReduceSum", term.value, integers(*axes), keepdims=0)
    return _Term(total, [label for label in term.labels if label in kept])


def _needed(terms: Sequence[_Term], output: Sequence[str]) -> set[str]:
    return {*output, *(label for term in terms for label in term.labels)}


def _cheapest_pair(terms: list[_Term], output: list[str]) -> tuple[int, ...]:
    """The places of the two whose product takes the fewest multiplications and stores."""
    terms, later = terms[:_MOST_CANDIDATES], [*_needed(terms[_MOST_CANDIDATES:], output)]
    sizes: dict[str, int] = {}
    for term in terms:
        for label in term.labels:
            size = term.size(label)
            sizes[label] = max(sizes.get(label, 0), size if isinstance(size, int) else _LIKELY_SIZE)

    def cost(pair: tuple[int, ...]) -> int:
        a, b = ({*terms[place].labels} for place in pair)
        kept = (a | b) & _needed([term for place, term in enumerate(terms) if place not in pair], later)
        return sum(math.prod(sizes[label] for label in labels) for labels in (a | b, kept))

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _product(add: Builder, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(add, a, {*kept, *b.labels}), _summed(add, b, {*kept, *a.labels})
    if a.value.constant is not None:  # Stored weights become a layer when they come second.
        a, b = b, a
    inner = [label for label in a.labels if label not in kept]
    batch = [label for label in a.labels if label in kept and label in b.labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner:
        labels = a.labels + columns
        return _Term(add("Mul", _arranged(add, a, labels), _arranged(add, b, labels)), labels)

    x, y = _arranged(add, a, batch + rows + inner), _arranged(add, b, batch + columns + inner)
    first, count = len(batch), len(inner)
    wide_x = _broadcast_inner(add, x, y, count) if _may_grow(a, b, inner) else x
    wide_y = _broadcast_inner(add, y, x, count) if _may_grow(b, a, inner) else y
    right = _matrices(add, wide_y, first, len(columns), count)
    right = add("Transpose", right, perm=[*range(first), first + 1, first])
    result = add("MatMul", _matrices(add, wide_x, first, len(rows), count), right)
    if len(rows) != 1 or len(columns) != 1:
        parts = ((result, 0, first), (x, first, first + len(rows)), (y, first, first + len(columns)))
        result = _reshaped(add, result, *(_sizes(add, *part) for part in parts))
    return _Term(result, batch + rows + columns)


def _may_grow(term: _Term, other: _Term, labels: list[str]) -> bool:
    """Unless it has the other's sizes on those axes, broadcasting must either make them so or refuse them."""
    pairs = [(term.size(label), other.size(label)) for label in labels]
    if any(isinstance(m, int) and isinstance(n, int) and 1 != m != n != 1 for m, n in pairs):
        raise ValueError(
            f"operands of shapes {term.value.shape} and {other.value.shape} differ on a summed axis"
        )
    return any(m is None or (m != n and (m == 1 or not isinstance(m, int))) for m, n in pairs)


def _broadcast_inner(add: Builder, x: Value, other: Value, count: int) -> Value:
    return add("Expand", x, add("Shape", other, start=-count))


def _matrices(add: Builder, x: Value, batch: int, outer: int, inner: int) -> Value:
    """After so many axes of the batch, each of the two groups of axes becomes one."""
    if outer == inner == 1:
        return x
    cut = batch + outer
    return _reshaped(
        add, x, _sizes(add, x, 0, batch), _count(add, x, batch, cut), _count(add, x, cut, cut + inner)
    )
