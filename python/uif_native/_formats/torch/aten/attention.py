"""Attention, and the whole layers that are PyTorch's fast paths."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...._spec.types import BOOL, FLOAT32
from ..draft import Draft, Value, need
from ..sizes import are_same
from .table import aten

_HEADS_FIRST = [0, 2, 1, 3]


@aten("_scaled_dot_product_flash_attention_for_cpu", takes_sizes=True)
def attention(
    add: Draft,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Value | float | None = None,
) -> list[str]:
    """PyTorch writes its other forms out, as products and a softmax."""
    need(dropout_p == 0 and query.rank == 4 and are_same(query.example.shape[:1], key.example.shape[:1]))
    queries: str = query
    mask: str | None = attn_mask
    if isinstance(scale, Value) or (scale is not None and scale <= 0):  # ONNX takes its square root.
        queries, scale = add("Mul", query, add.cast(scale, FLOAT32)), 1.0
    if attn_mask and not are_same(attn_mask.example.shape[-1:], key.example.shape[2:3]):  # ONNX would pad it.
        mask = add("Expand", attn_mask, add("Shape", key, start=2, end=3))
    scaled = {} if scale is None else {"scale": float(scale)}
    return [add("Attention", queries, key, value, mask, is_causal=int(is_causal), **scaled)]


def _linear(add: Draft, x: str, weight: str, bias: str) -> str:
    return add("Add", add("MatMul", x, add("Transpose", weight)), bias)


def _penalties(add: Draft, mask: Value | None, mask_type: int | None) -> str | None:
    """The fast paths leave out each key whose mask is not zero, and give NaN where that leaves none."""
    if mask is None:
        return None
    need((mask.rank, mask_type) in ((2, 0), (2, 1), (4, 2)))
    zero, never, undefined = (add.cast(number, FLOAT32) for number in (0, -math.inf, math.nan))
    penalties = add("Where", add.cast(mask, BOOL), never, zero)
    is_empty = add("Equal", add("ReduceMax", penalties, axes=[-1]), never)
    penalties = add("Where", is_empty, undefined, penalties)
    return add("Unsqueeze", penalties, axes=[1, 2]) if mask_type == 1 else penalties


def _heads(add: Draft, inputs: Sequence[str], width: int, count: int, weight: str, bias: str) -> list[str]:
    """The queries, keys and values, as (batch, heads, tokens, channels)."""
    heads = []
    for part, x in enumerate(inputs):
        rows = {"starts": [part * width], "ends": [(part + 1) * width], "axes": [0]}
        projected = _linear(add, x, add("Slice", weight, **rows), add("Slice", bias, **rows))
        divided = add("Reshape", projected, add.vector([0, 0, count, width // count]))
        heads.append(add("Transpose", divided, perm=_HEADS_FIRST))
    return heads


def _attend(add: Draft, heads: Sequence[str], penalties: str | None, weight: str, bias: str) -> str:
    mixed = add("Transpose", add("Attention", *heads, penalties), perm=_HEADS_FIRST)
    return _linear(add, add("Reshape", mixed, add.vector([0, 0, -1])), weight, bias)


@aten("_native_multi_head_attention", any_tensor=True)
def multi_head_attention(
    add: Draft,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    count: int,
    qkv_weight: Value,
    qkv_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[str]:
    need(query.dtype == FLOAT32 and query.rank == 3)
    heads = _heads(add, (query, key, value), width, count, qkv_weight, qkv_bias)
    penalties = _penalties(add, mask, mask_type)
    result = _attend(add, heads, penalties, out_weight, out_bias)
    if not need_weights:
        return [result]
    scores = add("MatMul", heads[0], add("Transpose", heads[1], perm=[0, 1, 3, 2]))
    scores = add("Mul", scores, add.cast((width // count) ** -0.5, FLOAT32))
    shares = add("Softmax", add("Add", scores, penalties) if penalties else scores, axis=-1)
    return [result, add("ReduceMean", shares, axes=[1], keepdims=0) if average_attn_weights else shares]


@aten("_transformer_encoder_layer_fwd", any_tensor=True)
def encoder_layer(add: Draft, source: Value, width: int, count: int, *more: Any, **masking: Any) -> str:
    need(source.dtype == FLOAT32 and source.rank == 3 and not masking)
    qkv, out, (use_gelu, norm_first, eps) = more[0:2], more[2:4], more[4:7]
    norms, widening, narrowing = (more[7:9], more[9:11]), more[11:13], more[13:15]
    penalties = _penalties(add, *(*more[15:], None, None)[:2])

    def attend(x: str) -> str:
        return _attend(add, _heads(add, [x] * 3, width, count, *qkv), penalties, *out)

    def feed_forward(x: str) -> str:
        return _linear(add, add("Gelu" if use_gelu else "Relu", _linear(add, x, *widening)), *narrowing)

    x: str = source
    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = add("Add", block(add("LayerNormalization", x, *norm, epsilon=eps)), x)
        else:
            x = add("LayerNormalization", add("Add", block(x), x), *norm, epsilon=eps)
    return x
