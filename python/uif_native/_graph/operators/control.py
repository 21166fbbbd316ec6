"""Branches."""

from __future__ import annotations

from ..graph import Graph, Value, Work
from ..registry import operator
from ..sizes import Sizes, Varying


def _either_shape(a: Value, b: Value) -> Sizes | None:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return None
    return tuple(x if x == y else Varying() for x, y in zip(a.shape, b.shape, strict=True))


@operator("If", outputs=None)
def choose(condition: Value, *taken: Value, then_branch: Graph, else_branch: Graph, outputs: int) -> Work:
    """Both branches take `taken`, which assembly finds: ONNX lets them read what lies around them."""
    pairs = list(zip(then_branch.outputs, else_branch.outputs, strict=True))
    for a, b in pairs:
        if a.dtype != b.dtype:
            raise TypeError(f"one branch gives {a.dtype} where the other gives {b.dtype}")
    first, *further = ((a.dtype, _either_shape(a, b)) for a, b in pairs)
    return Work("if", *first, {"when_true": then_branch, "when_false": else_branch}, further=further)
