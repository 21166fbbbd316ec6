"""ONNX Runtime's own float operators, against it or, where it has no kernel for the CPU, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from uif_native.onnx import InferenceSession, UnsupportedModelError

from .nodes import node_model, run_node
from .support import assert_agrees, assert_close, normal, reference, simplified


def agrees(op, *inputs, is_sized=False, **options):
    """And so does the standard model that it is written as."""
    name = op if op == "SimplifiedLayerNormalization" else f"com.microsoft.{op}"
    source, feeds = node_model(name, inputs, opset=1, **options)
    for port in source.graph.input if is_sized else ():
        for axis, size in zip(port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True):
            axis.dim_value = size
    assert_agrees(source, feeds, 2e-5)
    for actual, expected in zip(reference(simplified(source), feeds), reference(source, feeds), strict=True):
        assert_close(actual, expected, 2e-5)


def ints(*rows):
    return np.array(rows, np.int32)


X, SKIP, GAIN, BIAS = normal(2, 3, 16), normal(2, 3, 16, seed=1), normal(16), normal(16, seed=1)
FLAGS = ints([1, 0, 1, 1, 1], [1, 1, 1, 0, 0])
MASKS = [None, FLAGS, ints(4, 5), ints(5, 4, 1, 0), np.stack([FLAGS, FLAGS[::-1], FLAGS], 1)]


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_past(mask, unidirectional):
    inputs = X, normal(16, 24) / 4, normal(24), mask, normal(2, 2, 2, 2, 4)
    agrees("Attention", *inputs, num_heads=2, unidirectional=unidirectional, outputs=2)


def test_attention_with_narrower_values_and_a_bias():
    inputs = X, normal(16, 22) / 4, normal(22), ints([1, 0, 1], [0, 1, 1]), None, normal(1, 2, 3, 3)
    agrees("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 6], scale=0.3, mask_filter_value=-2.0)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", [None, FLAGS, ints(4, 5), MASKS[-1]])
def test_multi_head_attention_with_a_past(mask, unidirectional):
    past = normal(2, 2, 2, 8), normal(2, 2, 2, 8, seed=1)
    inputs = X, SKIP, normal(2, 3, 16, seed=2), normal(48), mask, normal(2, 1, 3, 5), *past
    agrees("MultiHeadAttention", *inputs, num_heads=2, unidirectional=unidirectional, outputs=3)


@pytest.mark.parametrize(("queries", "unidirectional"), [(3, 0), (1, 1)])
def test_multi_head_cross_attention(queries, unidirectional):
    options = {"num_heads": 2, "unidirectional": unidirectional}
    agrees("MultiHeadAttention", X[:, :queries], normal(2, 5, 16), normal(2, 5, 6), normal(38), **options)
    agrees(
        "MultiHeadAttention",
        X[:, :queries],
        normal(2, 2, 5, 8),
        normal(2, 2, 5, 8, seed=1),
        normal(48),
        **options,
    )


def test_multi_head_attention_of_packed_operands():
    packed = normal(2, 3, 2, 3, 8)
    q, k, v = (packed[:, :, :, i].reshape(2, 3, 16) for i in range(3))
    (expected,) = reference(*node_model("com.microsoft.MultiHeadAttention", [q, k, v], opset=1, num_heads=2))
    for inputs in ([packed], [q, packed[:, :, :, 1:]]):
        assert_close(run_node("com.microsoft.MultiHeadAttention", *inputs, opset=1, num_heads=2), expected)


ANGLES = normal(12, 8), normal(12, 8, seed=1)
# The tokens that are new, each sample's tokens in all, and the room in the past.
STAGES = {"prompt": (4, [4, 4], 0), "token": (1, [6, 4], 5), "more": (3, [7], 4), "roomy": (1, [3, 6], 9)}
GROUPED = [
    {},
    {"do_rotary": 1, "softcap": 3.0, "scale": 0.5},
    {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
    {"causal": 0},
]


def grouped_inputs(stage, is_packed=False, has_angles=True):
    tokens, totals, room = STAGES[stage]
    q, k, v = (normal(len(totals), tokens, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2)))
    is_filled = np.arange(room)[:, None] < np.reshape(totals, (-1, 1, 1, 1)) - tokens
    past = (normal(len(totals), 2, room, 16, seed=seed) * is_filled for seed in (3, 4))
    operands = [np.concatenate([q, k, v], 2), None, None] if is_packed else [q, k, v]
    return [*operands, *past, ints(*totals) - 1, np.int32(max(totals)), *(ANGLES if has_angles else ())]


@pytest.mark.parametrize("options", GROUPED, ids=str)
@pytest.mark.parametrize("stage", STAGES)
def test_group_query_attention(stage, options):
    inputs = grouped_inputs(stage, "softcap" in options, "do_rotary" in options)
    agrees("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **options)


@pytest.mark.parametrize("stage", ["prompt", "token"])
def test_group_query_attention_with_positions_and_a_bias(stage):
    tokens, totals, _ = STAGES[stage]
    more = np.arange(2, 2 + 2 * tokens).reshape(2, tokens), normal(2, 1, tokens, max(totals))
    agrees(
        "GroupQueryAttention",
        *grouped_inputs(stage),
        *more,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        is_sized=True,
        outputs=3,
    )


def test_a_sink_is_refused():
    inputs = [*grouped_inputs("token"), None, None, normal(4)]
    source, _ = node_model("com.microsoft.GroupQueryAttention", inputs, opset=1, num_heads=4, kv_num_heads=2)
    with pytest.raises(UnsupportedModelError, match="GroupQueryAttention with head_sink"):
        InferenceSession(source)


@pytest.mark.parametrize("positions", [[3], [[0, 5, 2], [7, 7, 1]]])
@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 2, 3, 16)])
def test_rotary_embedding(shape, positions):
    cos, sin = ANGLES
    agrees(
        "RotaryEmbedding",
        normal(*shape),
        positions,
        cos[:, :3],
        sin[:, :3],
        num_heads=2,
        rotary_embedding_dim=6,
    )
    agrees("RotaryEmbedding", normal(*shape), positions, cos, sin, interleaved=1)


IDS, TABLES = ints([3, 0, 6], [1, 1, 2]), (normal(7, 16), normal(5, 16))
IMAGE, FILTERS = normal(2, 4, 5, 6), normal(6, 2, 3, 3)
NODES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
    (
        "FusedMatMul",
        [normal(5, 2, 3, 4), normal(5, 2, 3, 6)],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    ("FusedMatMul", [BIAS, X], {"transA": 1, "transB": 1}),
    ("TransposeMatMul", [X, SKIP], {"transA": 1}),
    ("FusedGemm", [X[0], X[1], normal(3)], {"transB": 1, "beta": 2.0, "activation": "Relu"}),
    ("FusedGemm", [X[0], X[1]], {"transA": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    (
        "FusedGemm",
        [X[0], X[1]],
        {"transA": 1, "activation": "Selu", "activation_alpha": 2.0, "activation_gamma": 3.0},
    ),
    ("FusedConv", [IMAGE, FILTERS], {"group": 2, "activation": "Clip", "activation_params": [-1.0, 2.0]}),
    (
        "FusedConv",
        [IMAGE, FILTERS],
        {"group": 2, "activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ),
    (
        "FusedConv",
        [IMAGE, FILTERS, normal(6), normal(2, 6, 5, 6)],
        {"group": 2, "pads": [1] * 4, "activation": "Relu"},
    ),
    ("SimplifiedLayerNormalization", [X, GAIN], {"epsilon": 0.1, "outputs": 2}),
    ("SimplifiedLayerNormalization", [X, normal(3, 16)], {"axis": 1}),
    ("SkipLayerNormalization", [X, SKIP[0], GAIN], {}),
    ("SkipLayerNormalization", [X, SKIP, GAIN, BIAS, GAIN], {"epsilon": 0.1, "outputs": 4}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAIN, BIAS], {"epsilon": 0.1, "outputs": 4}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES, None, GAIN, BIAS], {"outputs": 2}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, *TABLES, normal(2, 16), GAIN, BIAS, FLAGS[:, 2:], IDS[:1] % 5],
        {"outputs": 3},
    ),
    ("Trilu", [X, np.int64(1)], {"upper": 0}),
    ("GridSample", [IMAGE, normal(2, 3, 3, 2)], {"mode": "bicubic", "padding_mode": "border"}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), NODES, ids=[node[0] for node in NODES])
def test_fused_operators(op, inputs, options):
    agrees(op, *inputs, is_sized=op.startswith("Embed"), **options)


def _group_norm(x, scale, bias):
    return functional.silu(functional.group_norm(x.movedim(3, 1), 2, scale, bias)).movedim(1, 3)


NORM = [IMAGE, normal(6), normal(6, seed=1)], {"groups": 2, "activation": 1}
FOR_GPUS = {
    "BiasAdd": ([X, BIAS, SKIP], {}, lambda x, bias, skip: x + bias + skip),
    "BiasSplitGelu": (
        [X, BIAS],
        {},
        lambda x, bias: (x + bias)[..., :8] * functional.gelu((x + bias)[..., 8:]),
    ),
    "BiasSoftmax": (
        [X, BIAS],
        {"is_inner_broadcast": 0},
        lambda x, bias: (x + bias).flatten(1).softmax(1).view_as(x),
    ),
    "GemmFastGelu": (
        [X, normal(16, 16), BIAS],
        {},
        lambda x, w, bias: functional.gelu(x @ w + bias, approximate="tanh"),
    ),
    "GroupNorm": (*NORM, _group_norm),
    "SkipGroupNorm": (
        [*NORM[0], normal(2, 6)],
        NORM[1],
        lambda x, scale, bias, skip: _group_norm(x + skip[:, None, None], scale, bias),
    ),
    "NhwcConv": (
        [IMAGE, normal(4, 2, 3, 6)],
        {"strides": [1, 2]},
        lambda x, w: functional.conv2d(x.movedim(3, 1), w.movedim(3, 1), stride=(1, 2)).movedim(1, 3),
    ),
}


@pytest.mark.parametrize("op", FOR_GPUS)
def test_operators_that_onnx_runtime_has_only_for_gpus(op):
    inputs, options, function = FOR_GPUS[op]
    expected = function(*map(torch.from_numpy, inputs)).numpy()
    assert_close(run_node(f"com.microsoft.{op}", *inputs, opset=1, **options), expected)
