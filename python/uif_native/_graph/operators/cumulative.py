"""Running sums and products."""

from __future__ import annotations

from ..graph import Value, Work
from ..registry import operator


def _register(name: str, *, multiplies: bool) -> None:
    @operator(name)
    def accumulate(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Work:
        parameters = {"multiplies": multiplies, "exclusive": exclusive, "reverse": reverse}
        return Work("accumulate", x.dtype, x.shape, parameters)


_register("CumSum", multiplies=False)
_register("CumProd", multiplies=True)
