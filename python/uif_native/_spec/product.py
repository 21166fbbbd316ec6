"""The shape of a matrix product, by the rules of `numpy.matmul`."""

from __future__ import annotations

from .types import Shape


def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError(
            f"a has shape {a} and b {b}, but each needs at least one axis: multiply scalars with *"
        )
    depth = b[-2] if len(b) > 1 else b[0]
    if a[-1] != depth:
        hint = "; did you mean to transpose b?" if a[-1] == b[-1] else ""
        raise ValueError(
            f"a has shape {a} and b {b}: a's {a[-1]} columns do not match b's {depth} rows{hint}"
        )
    batch = broadcast(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"a has shape {a} and b {b}: the batch axes {a[:-2]} and {b[:-2]} do not broadcast")
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def broadcast(first: Shape, second: Shape) -> Shape | None:
    if first == second:
        return first
    extra = len(second) - len(first)
    pairs = list(zip((1,) * extra + first, (1,) * -extra + second, strict=True))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)
