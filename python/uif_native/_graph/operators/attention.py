"""Attention, on a step that never stores the scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spec.types import BOOL, FLOAT32, INT64
from ..builder import Builder, Input
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, unknowns
from .shapes import integers

SWAP_HEADS = [0, 2, 1, 3]


def size_along(add: Builder, x: Value, axis: int) -> Value:
    """As a vector of one element."""
    return add("Shape", x, start=axis, end=axis + 1 or None)


def split_heads(add: Builder, x: Value, count: int) -> Value:
    """From (batch, tokens, heads * depth) to (batch, heads, tokens, depth)."""
    if count < 1:
        raise ValueError(f"an input of three axes needs a number of heads of at least 1, not {count}")
    depth = add("Div", size_along(add, x, 2), integers(count))
    return add(
        "Transpose", add("Reshape", x, add("Concat", integers(0, 0, count), depth, axis=0)), perm=SWAP_HEADS
    )


def join_heads(add: Builder, x: Value) -> Value:
    width = add("Mul", size_along(add, x, 1), size_along(add, x, 3))
    return add("Reshape", add("Transpose", x, perm=SWAP_HEADS), add("Concat", integers(0, 0), width, axis=0))


@expansion("Attention", outputs=None, choices={"qk_matmul_output_mode": range(4)})
def attention(
    add: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    softmax_precision: int = 0,  # It is never less than float32 here.
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> list[Value]:
    """A mask broadcasts, except along the keys: one that is too short there hides the rest."""
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise ValueError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if outputs > 4:
        raise ValueError(f"it has {outputs} outputs, but gives at most 4")
    if min(left_window_size, right_window_size) < -1:
        raise ValueError(f"a window's sizes are at least -1, not {left_window_size} and {right_window_size}")
    ranks = [len(x.shape) for x in (q, k, v) if x.shape is not None]
    is_joined = ranks[0] == 3 if ranks else q_num_heads != 0
    if is_joined:
        q, k, v = split_heads(add, q, q_num_heads), *(split_heads(add, x, kv_num_heads) for x in (k, v))
    keys = add("Concat", past_key, k, axis=2) if past_key else k
    values = add("Concat", past_value, v, axis=2) if past_value else v
    behind, ahead = left_window_size, 0 if is_causal else right_window_size

    stages: list[Value] = []
    if q.dtype != FLOAT32 or outputs > 3:
        stages = _scores(add, q, keys, scale, softcap)
        bias = _bias(add, stages[1], mask, past_key, lengths, behind, ahead)
        stages += _weights(add, stages[1], bias)
    if q.dtype != FLOAT32:
        result = add("MatMul", stages[3], _for_each_query_head(add, values, q))
    else:
        options: dict[str, Any] = {"scale": scale, "softcap": softcap, "is_causal": is_causal}
        if max(left_window_size, right_window_size) >= 0:
            options |= {"left_window_size": behind, "right_window_size": -1 if is_causal else ahead}
        result = add("Attend", q, k, v, mask, past_key, past_value, lengths, keys, values, **options)
    return [join_heads(add, result) if is_joined else result, keys, values, *stages[qk_matmul_output_mode:]][
        :outputs
    ]


@operator("Attend", internal=True)
def attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    keys: Value | None = None,
    values: Value | None = None,
    *,
    scale: float | None,
    softcap: float,
    is_causal: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Work:
    """Attention's first output, on four axes. The step reads the past and the new together, as `keys` and
    `values`; they are apart as well so that the node can be written.
    """

    def result() -> Sizes:
        rows, columns = (x.sizes if len(x.shape or ()) == 4 else unknowns(4) for x in (q, v))
        return (*rows[:3], columns[3])

    window = {"behind": left_window_size, "ahead": 0 if is_causal else right_window_size}
    parameters = {"scale": scale, "softcap": softcap, **window}
    return Work("attention", q.dtype, result, parameters, reads=[0, 7, 8, 3, None, None, 4, 6])


# What follows writes attention out, for float64 and for a model that wants the scores.


def _for_each_query_head(add: Builder, x: Value, q: Value) -> Value:
    group = add("Div", size_along(add, q, 1), size_along(add, x, 1))
    repeated = add("Expand", add("Unsqueeze", x, integers(2)), add("Concat", group, integers(1, 1), axis=0))
    shape = add("Concat", add("Shape", q, end=2), add("Shape", x, start=2), axis=0)
    return add("Reshape", repeated, shape, allowzero=1)


def _scores(add: Builder, q: Value, k: Value, scale: float | None, softcap: float) -> list[Value]:
    """Before and after the cap."""
    scores = add("MatMul", q, add("Transpose", _for_each_query_head(add, k, q), perm=[0, 1, 3, 2]))
    if scale is None:
        scores = add("Div", scores, add("Sqrt", add("Cast", size_along(add, q, 3), to=q.dtype)))
    else:
        scores = add("Mul", scores, np.array(scale, q.dtype))
    cap = np.array(softcap, q.dtype)
    return [scores, add("Mul", add("Tanh", add("Div", scores, cap)), cap) if softcap > 0 else scores]


def count_along(add: Builder, x: Value, axis: int) -> Value:
    """The indices of an axis."""
    end = add("Squeeze", size_along(add, x, axis), integers(0))
    return add("Range", np.array(0, INT64), end, np.array(1, INT64))


def additive(add: Builder, seen: Value, like: Value, hidden: float = -np.inf) -> Value:
    return add("Where", seen, np.zeros((), like.dtype), np.array(hidden, like.dtype))


def _bias(
    add: Builder,
    scores: Value,
    mask: Value | None,
    past: Value | None,
    lengths: Value | None,
    behind: int,
    ahead: int,
) -> Value:
    keys, count = count_along(add, scores, 3), size_along(add, scores, 3)
    end = add("Reshape", lengths, integers(-1, 1, 1, 1)) if lengths else count
    first: Input = size_along(add, past, 2) if past else integers(0)
    if lengths:
        first = add("Sub", end, size_along(add, scores, 2))
    distance = add("Sub", keys, add("Add", add("Unsqueeze", count_along(add, scores, 2), integers(1)), first))
    seen = add("Less", keys, end)
    if behind >= 0:
        seen = add("And", seen, add("GreaterOrEqual", distance, integers(-behind)))
    if ahead >= 0:
        seen = add("And", seen, add("LessOrEqual", distance, integers(ahead)))
    bias = additive(add, seen, scores)
    if mask is None:
        return bias
    mask = additive(add, mask, scores) if mask.dtype == BOOL else add("Cast", mask, to=scores.dtype)
    if mask.shape != ():
        widths = add("Concat", integers(0), add("Sub", count, size_along(add, mask, -1)), axis=0)
        mask = add("Pad", mask, widths, np.array(-np.inf, scores.dtype), integers(-1))
    return add("Add", bias, mask)


def _weights(add: Builder, scores: Value, bias: Value) -> list[Value]:
    """Before and after the softmax."""
    biased = add("Add", scores, bias)
    is_blind = add("Equal", add("ReduceMax", bias, integers(-1)), np.array(-np.inf, bias.dtype))
    return [biased, add("Where", is_blind, np.zeros((), bias.dtype), add("Softmax", biased, axis=-1))]
