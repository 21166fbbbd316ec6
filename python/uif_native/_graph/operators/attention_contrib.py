"""ONNX Runtime's own attention operators, in terms of the standard's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._spec.types import INT64
from ..builder import Builder, Input
from ..errors import UnsupportedModelError
from ..graph import Value
from ..registry import expansion
from .attention import SWAP_HEADS, additive, count_along, join_heads, size_along, split_heads
from .shapes import integers


def refuse(op: str, **given: object) -> None:
    if problems := [f"com.microsoft.{op} with {name}" for name, value in given.items() if value]:
        raise UnsupportedModelError.listing(problems)


def split_columns(add: Builder, x: Value, shares: Sequence[int]) -> list[Value]:
    """Cuts the last axis in these proportions."""
    sizes = add("Div", add("Mul", size_along(add, x, -1), integers(*shares)), integers(max(sum(shares), 1)))
    return add.outputs_of("Split", [x, sizes], {"axis": -1}, len(shares))


def _seen_keys(add: Builder, mask: Value, q: Value, total: Value) -> Value:
    """A mask has a flag for each key, or says where each sample's keys end and perhaps where they begin."""
    rank, mask = mask.rank, add("Cast", mask, to=INT64)
    if rank in (2, 3):
        return add("Unsqueeze", add("Greater", mask, integers(0)), integers(*range(1, 5 - rank)))
    if rank != 1:
        raise ValueError(f"a mask may have one to three axes, not {rank}")
    batch, samples = size_along(add, q, 0), add("Reshape", count_along(add, q, 0), integers(-1, 1, 1, 1))
    has_starts = add("Cast", add("Equal", add("Shape", mask), add("Add", batch, batch)), to=INT64)
    starts = add("Mul", add("Gather", mask, add("Add", samples, add("Mul", batch, has_starts))), has_starts)
    keys = add("Range", np.array(0, INT64), add("Squeeze", total, integers(0)), np.array(1, INT64))
    return add("And", add("GreaterOrEqual", keys, starts), add("Less", keys, add("Gather", mask, samples)))


def _attend(
    add: Builder,
    operands: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    past: Sequence[Value | None],
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> list[Value]:
    """On heads that are split already. Gives the result with its heads joined, the keys and the values."""
    q, k, v = operands
    if mask:
        total = add("Add", size_along(add, k, 2), size_along(add, past[0], 2) if past[0] else integers(0))
        terms = additive(add, _seen_keys(add, mask, q, total), q, mask_filter_value)
        # Only a view, but ONNX Runtime could not run the written graph without a row for each query.
        rows = add("Concat", size_along(add, q, 2), integers(1), axis=0)
        bias = add("Add", terms, bias) if bias else add("Expand", terms, rows)
    options = {"is_causal": unidirectional, "scale": scale or None}
    result, *present = add.outputs_of("Attention", [q, k, v, bias, *past], options, 3)
    return [join_heads(add, result), *present]


def attend_projected(
    add: Builder,
    projected: Value,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    outputs: int,
) -> list[Value]:
    """com.microsoft.Attention, from the queries, keys and values side by side on the last axis."""
    if len(qkv_hidden_sizes) not in (0, 3):
        raise ValueError(f"qkv_hidden_sizes must have three entries, not {list(qkv_hidden_sizes)}")
    parts = split_columns(add, projected, qkv_hidden_sizes or (1, 1, 1))
    operands = [split_heads(add, x, num_heads) for x in parts]
    halves = [
        past and add("Squeeze", add("Slice", past, integers(i), integers(i + 1)), integers(0)) for i in (0, 1)
    ]
    result, *present = _attend(
        add, operands, mask, attention_bias, halves, unidirectional, scale, mask_filter_value
    )
    if outputs == 1:
        return [result]
    return [result, add("Concat", *(add("Unsqueeze", x, integers(0)) for x in present), axis=0)]


@expansion(
    "com.microsoft.Attention",
    outputs=None,
    choices={"do_rotary": (0,), "past_present_share_buffer": (0,)},
    more_attributes={
        "unidirectional": "int",
        "scale": "float",
        "mask_filter_value": "float",
        "qkv_hidden_sizes": "Sequence[int]",
    },
)
def project_and_attend(
    add: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,  # Concerns only a shared buffer.
    *,
    num_heads: int,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Value]:
    product = add("MatMul", x, weights)
    projected = add("Add", product, bias) if bias else product
    return attend_projected(add, projected, mask, past, attention_bias, num_heads=num_heads, **options)


@expansion("com.microsoft.MultiHeadAttention", outputs=None)
def multi_head_attention(
    add: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    outputs: int,
) -> list[Value]:
    refuse(
        "MultiHeadAttention",
        past_sequence_length=past_sequence_length,
        cache_indirection=cache_indirection,
        qk=outputs > 3,
    )

    def unpacked(x: Value, count: int) -> list[Value]:
        """From (batch, tokens, heads, count, depth)."""
        parts = (add("Gather", x, np.array(i, INT64), axis=3) for i in range(count))
        return [join_heads(add, add("Transpose", part, perm=SWAP_HEADS)) for part in parts]

    parts = (
        unpacked(query, 3) if key is None else [query, key, value] if value else [query, *unpacked(key, 2)]
    )
    width = size_along(add, parts[0], 2)
    bounds: list[Input] = [integers(0), width, add("Add", width, width), integers(2**63 - 1)]
    operands = []
    for i, x in enumerate(parts):
        if i and len(x.shape or ()) == 4:  # A cache for cross-attention, which has its bias already.
            operands.append(x)
        else:
            biased = add("Add", x, add("Slice", bias, bounds[i], bounds[i + 1])) if bias else x
            operands.append(split_heads(add, biased, num_heads))
    q, k, _ = operands
    if unidirectional and not (q.shape and k.shape and q.shape[2] == k.shape[2]):
        # A lone query sees every key, however many are new.
        keys = add("Concat", past_key, k, axis=2) if past_key else k
        is_alone = add("Equal", size_along(add, q, 2), integers(1))
        reach = add(
            "Where",
            is_alone,
            size_along(add, keys, 2),
            size_along(add, past_key, 2) if past_key else integers(0),
        )
        last = add("Add", add("Unsqueeze", count_along(add, q, 2), integers(1)), reach)
        causal = additive(add, add("LessOrEqual", count_along(add, keys, 2), last), q)
        unidirectional, attention_bias = 0, add("Add", causal, attention_bias) if attention_bias else causal
    past = past_key, past_value
    return _attend(add, operands, mask, attention_bias, past, unidirectional, scale, mask_filter_value)[
        :outputs
    ]
