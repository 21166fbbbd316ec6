"""What ONNX Runtime's dynamic quantizer makes of a fused transformer."""

from __future__ import annotations

from typing import Any

from ..builder import Builder
from ..graph import Value
from ..registry import expansion
from .attention_contrib import attend_projected


@expansion(
    "com.microsoft.QAttention",
    outputs=None,
    choices={"do_rotary": (0,), "past_present_share_buffer": (0,)},
    more_attributes={"unidirectional": "int", "scale": "float", "mask_filter_value": "float"},
)
def project_and_attend(
    add: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Value]:
    operands = x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    projected = add("com.microsoft.MatMulIntegerToFloat", *operands)
    return attend_projected(add, projected, mask, past, num_heads=num_heads, **options)


@expansion("com.microsoft.QEmbedLayerNormalization", outputs=2)
def embed_layer_norm(
    add: Builder,
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    segments: Value | None = None,
    gain: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    words_scale: Value | None = None,
    places_scale: Value | None = None,
    segments_scale: Value | None = None,
    gain_scale: Value | None = None,
    shift_scale: Value | None = None,
    words_zero: Value | None = None,
    places_zero: Value | None = None,
    segments_zero: Value | None = None,
    gain_zero: Value | None = None,
    shift_zero: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    tables = [
        add("DequantizeLinear", words, words_scale, words_zero),
        add("DequantizeLinear", places, places_scale, places_zero),
        segments and add("DequantizeLinear", segments, segments_scale, segments_zero),
        add("DequantizeLinear", gain, gain_scale, gain_zero),
        add("DequantizeLinear", shift, shift_scale, shift_zero),
    ]
    inputs = [ids, segment_ids, *tables, mask]
    return add.outputs_of("com.microsoft.EmbedLayerNormalization", inputs, {"epsilon": epsilon}, 2)[:2]
