"""ONNX Runtime's own operators for decoders: rotary positions, and attention that keeps its cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spec.types import INT64
from ..builder import Builder
from ..graph import Value
from ..registry import expansion
from .attention import SWAP_HEADS, count_along, join_heads, size_along, split_heads
from .attention_contrib import refuse, split_columns
from .shapes import integers


@expansion("com.microsoft.RotaryEmbedding", choices={"is_packed_batching": (0,)})
def rotary(
    add: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,  # ONNX Runtime does nothing with it.
) -> Value:
    if positions.rank < 2:  # The first token's.
        first = add("Expand", positions, add("Concat", size_along(add, x, 0), integers(1), axis=0))
        positions = add("Add", first, count_along(add, x, -2))
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    if x.rank != 3 or num_heads:
        return add("RotaryEmbedding", x, cos, sin, positions, num_heads=num_heads, **options)
    if rotary_embedding_dim:
        raise ValueError("rotary_embedding_dim needs num_heads")
    shape = add("Concat", integers(0, 0, -1), add("Mul", size_along(add, cos, -1), integers(2)), axis=0)
    heads = add("Transpose", add("Reshape", x, shape), perm=SWAP_HEADS)
    return join_heads(add, add("RotaryEmbedding", heads, cos, sin, positions, **options))


def _turned(add: Builder, x: Value, cos: Value, sin: Value, positions: Value, interleaved: int) -> Value:
    """As much of each head turns as the tables are wide enough for."""
    width = add("Mul", size_along(add, cos, -1), integers(2))
    if width.constant is not None:
        options = {"interleaved": interleaved, "rotary_embedding_dim": width.constant.item()}
        return add("RotaryEmbedding", x, cos, sin, positions, **options)
    sizes = add("Concat", width, add("Sub", size_along(add, x, 3), width), axis=0)
    front, rest = add.outputs_of("Split", [x, sizes], {"axis": 3}, 2)
    return add(
        "Concat", add("RotaryEmbedding", front, cos, sin, positions, interleaved=interleaved), rest, axis=3
    )


def _extended(add: Builder, cache: Value | None, new: Value, total: Value) -> Value:
    """The cache, with zeros after it if it has room for fewer than `total` tokens."""
    missing = add("Max", add("Sub", total, size_along(add, cache, 2)), integers(0)) if cache else total
    shape = add("Concat", add("Shape", new, end=2), missing, size_along(add, new, 3), axis=0)
    zeros = add("ConstantOfShape", shape, value=np.zeros(1, new.dtype))
    return add("Concat", cache, zeros, axis=2) if cache else zeros


@expansion(
    "com.microsoft.GroupQueryAttention",
    outputs=None,
    choices={
        "smooth_softmax": (-1, 0),
        "qk_output": (0,),
        "sliding_window_cache": (0,),
        "k_quant_type": ("NONE",),
        "v_quant_type": ("NONE",),
    },
    more_attributes=dict.fromkeys(("smooth_softmax", "qk_output", "sliding_window_cache"), "int")
    | dict.fromkeys(("k_quant_type", "v_quant_type"), "str"),
)
def group_query_attention(
    add: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    outputs: int,
    **defaults: Any,
) -> list[Value]:
    """Each sample's tokens lie at the start of its cache, and `seqlens_k` is the place of its last."""
    refuse("GroupQueryAttention", head_sink=head_sink, output_qk=outputs > 3)
    if not (seqlens_k and total_sequence_length) or (key is None) != (value is None):
        raise ValueError("it needs seqlens_k and total_sequence_length, and takes key and value together")
    counts = num_heads, kv_num_heads, kv_num_heads
    parts = [query, key, value] if key and value else split_columns(add, query, counts)
    q, k, v = (split_heads(add, x, count) for x, count in zip(parts, counts, strict=True))
    last, total = (
        add("Reshape", add("Cast", x, to=INT64), integers(-1)) for x in (seqlens_k, total_sequence_length)
    )
    tokens, ends = size_along(add, q, 2), add("Add", last, integers(1))
    is_prompt = add("Equal", tokens, total)  # Its samples may be padded on the right.
    starts = add("Where", is_prompt, integers(0), add("Sub", ends, tokens))

    if do_rotary:
        if not (cos and sin):
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        places = count_along(add, q, 2)
        positions = add("Add", add("Unsqueeze", starts, integers(1)), places)
        if position_ids:
            first = add("Slice", position_ids, integers(0, 0), integers(1, 1))
            positions = add("Where", is_prompt, add("Add", first, places), position_ids)
        q, k = (_turned(add, x, cos, sin, positions, rotary_interleaved) for x in (q, k))
    keys, values = (
        add("TensorScatter", _extended(add, cache, new, total), new, starts, axis=2)
        for cache, new in ((past_key, k), (past_value, v))
    )
    result = add(
        "Attention",
        *(q, keys, values, attention_bias, None, None, add("Add", starts, tokens) if causal else ends),
        is_causal=causal,
        scale=scale or None,
        softcap=softcap,
        left_window_size=max(local_window_size - 1, -1),
    )
    return [join_heads(add, result), keys, values][:outputs]
