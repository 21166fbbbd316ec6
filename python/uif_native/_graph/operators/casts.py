"""Casts."""

from __future__ import annotations

from collections.abc import Iterator

from ..._spec.types import DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Size, is_never_negative


# `saturate` and `round_mode` concern only the 8-bit float types, which are refused as types.
@operator("Cast")
def cast(x: Value, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Work:
    def elements() -> Iterator[Size | None]:
        """Of what varies, only sizes are trusted to survive a narrower type."""
        return (n if isinstance(n, int) or (n and is_never_negative(n)) else None for n in x.numbers)

    return Work("cast", to, x.shape, {"to": to}, elements=elements)


@expansion("CastLike")
def cast_like(add: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return add("Cast", x, to=like.dtype)
