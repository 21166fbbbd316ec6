"""PyTorch's bags of embeddings, which ONNX can only write as a loop."""

from __future__ import annotations

from ..graph import Value, Work
from ..registry import operator


@operator("EmbeddingBag", internal=True, choices={"mode": ("sum", "mean", "max")})
def embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    weights: Value | None = None,
    *,
    mode: str,
    skipped: int = -1,
    has_end: int = 0,
) -> Work:
    """Row `skipped` counts for nothing. With `has_end`, the last offset starts no bag."""
    parameters = {"mode": mode, "skipped": skipped, "has_end": has_end}
    return Work(
        "embedding_bag", table.dtype, lambda: (offsets.sizes[0] - has_end, table.sizes[1]), parameters
    )
