"""The operators whose meaning has changed, in terms of today's. A parameter that only moved needs nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._graph.bodies import Body
from ..._graph.builder import Builder
from ..._graph.errors import UnsupportedModelError
from ..._graph.graph import Value
from ..._graph.registry import expansion
from ..._spec.types import FLOAT32, INT64


def modernized(op: str, attributes: dict[str, Any], opset: int) -> str:
    """The operator to build for a node of that opset. Its attributes may be changed to suit."""
    if op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        attributes["op"] = op
        return "FlatSoftmax"
    if op == "GridSample" and "mode" in attributes:
        attributes["mode"] = attributes["mode"].removeprefix("bi")
    if op == "RoiAlign" and opset < 16:
        attributes["coordinate_transformation_mode"] = "output_half_pixel"
    if op == "TopK" and "k" in attributes:
        attributes["k"] = [attributes["k"]]
    if op == "Dropout" and opset < 10:
        return "DropoutWithFloatMask"
    if op == "Attention" and opset < 24:
        return "BroadcastAttention"
    if op == "Resize" and opset < 11:
        return "Upsample"
    if op == "DFT" and opset < 20:
        attributes.setdefault("axis", 1)
    if op == "HammingWindow" and opset < 29:
        attributes.update(alpha=25 / 46, beta=21 / 46)
    if op == "GroupNormalization" and opset < 21:
        return "ScaleByGroup"
    return "BatchedScan" if op == "Scan" and opset < 9 else op


@expansion("BatchedScan", internal=True, outputs=None, knows_narrow=True)
def batched_scan(
    add: Builder, lengths: Value | None = None, *inputs: Value, body: Body, outputs: int, **attributes: Any
) -> list[Value]:
    """Every input and output has a batch axis first."""
    if lengths:
        raise UnsupportedModelError.listing(["Scan of opset 8 with sequence_lens"])
    attributes["scan_input_directions"] = attributes.pop("directions", ())

    def one_sample(inside: Builder, given: Sequence[Value], around: Mapping[str, Value]) -> list[Value]:
        return inside.outputs_of("Scan", given, {**attributes, "body": body._replace(around=around)}, outputs)

    each = Body(len(inputs), outputs, body.around, one_sample)
    return add.outputs_of("Scan", inputs, {"body": each, "num_scan_inputs": len(inputs)}, outputs)


@expansion("BroadcastAttention", internal=True, outputs=None)
def broadcast_attention(
    add: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Value]:
    """Its mask broadcasts along the keys too, where it is now padded."""
    if mask:
        mask = add(
            "Expand", mask, add("Sum", *(add("Shape", x, start=-2, end=-1) for x in (k, past_key) if x))
        )
    return add.outputs_of("Attention", [q, k, v, mask, past_key, past_value], attributes, outputs)


@expansion("FlatSoftmax", internal=True)
def flat_softmax(add: Builder, x: Value, *, op: str, axis: int = 1) -> Value:
    """All the axes from `axis` on count as one."""
    if axis == -1 or (x.shape and axis == len(x.shape) - 1):
        return add(op, x, axis=-1)
    return add("Reshape", add(op, add("Flatten", x, axis=axis), axis=-1), add("Shape", x), allowzero=1)


@expansion("DropoutWithFloatMask", internal=True, outputs=None)
def dropout_with_float_mask(add: Builder, x: Value, *, outputs: int, **attributes: Any) -> list[Value]:
    result, *masks = add.outputs_of("Dropout", [x], attributes, outputs)
    return [result, *(add("Cast", mask, to=x.dtype) for mask in masks)]


@expansion("ScaleByGroup", internal=True)
def scale_by_group(add: Builder, x: Value, scale: Value, bias: Value, **attributes: Any) -> Value:
    """Its scale and bias have a value for each group, where they now have one for each channel."""

    def by_channel(values: Value) -> Value:
        repeats = add("Div", add("Shape", x, start=1, end=2), add("Shape", values))
        rows = add("Expand", add("Reshape", values, np.array([-1, 1], INT64)), repeats)
        return add("Reshape", rows, np.array([-1], INT64))

    return add("GroupNormalization", x, by_channel(scale), by_channel(bias), **attributes)


@expansion("Upsample", moved={"scales": FLOAT32}, choices={"mode": ("nearest", "linear")})
def upsample(add: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """Also opset 10's Resize. The nearest cell is found by rounding down where an axis grows, else up."""
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "linear" or (scales.constant is not None and (scales.constant >= 1).all()):
        return add("Resize", x, None, scales, nearest_mode="floor", **options)
    one = np.ones((), FLOAT32)
    smaller = add("Resize", x, None, add("Min", scales, one), nearest_mode="ceil", **options)
    return add("Resize", smaller, None, add("Max", scales, one), nearest_mode="floor", **options)
