"""Constant tensors, ranges and triangles: what masks and positions are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._spec.types import INT64
from ..draft import Draft, Number, Operand, Value, need, type_of
from .table import general


def _filled(add: Draft, shape: Operand, value: Number, options: dict[str, Any]) -> str:
    need(not options.get("pin_memory"))
    return add("Expand", add.cast(value), shape)


@general("full")
def full(add: Draft, size: Sequence[Value | int], value: Number, **options: Any) -> str:
    return _filled(add, add.vector(size), value, options)


@general("full_like", "fill.Scalar", "fill.Tensor")
def full_like(add: Draft, x: Value, value: Number, **options: Any) -> str:
    return _filled(add, add("Shape", x), value, options)


def _register_constant(name: str, value: int) -> None:
    general(name)(lambda add, size, **options: full(add, size, value, **options))
    general(f"new_{name}")(lambda add, x, size, **options: full(add, size, value, **options))
    general(f"{name}_like")(lambda add, x, **options: full_like(add, x, value, **options))


_register_constant("zeros", 0)
_register_constant("ones", 1)
general("new_full")(lambda add, x, size, value, **options: full(add, size, value, **options))
general("scalar_tensor")(lambda add, value, **options: full(add, [], value, **options))


@general("arange.start", "arange.start_step")
def count(add: Draft, start: Number, end: Number, step: Number = 1, **options: Any) -> str:
    """Of whole numbers only: with others, PyTorch's own rounding decides the length."""
    bounds = start, end, step
    need(all(x.dtype == INT64 if isinstance(x, Value) else isinstance(x, int) for x in bounds))
    need(not options.get("pin_memory"))
    numbers, dtype = add("Range", *(add.cast(x, INT64) for x in bounds)), type_of(add.result)
    return numbers if dtype == INT64 else add("Cast", numbers, to=dtype)


general("arange")(lambda add, end, **options: count(add, 0, end, **options))
general("tril")(lambda add, x, diagonal=0: add("Trilu", x, add.cast(diagonal, INT64), upper=0))
general("triu")(lambda add, x, diagonal=0: add("Trilu", x, add.cast(diagonal, INT64), upper=1))
