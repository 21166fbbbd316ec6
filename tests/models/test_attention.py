"""ONNX's Attention and the operators around it, against ONNX's reference in float64."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from uif_native.onnx import InferenceSession

from .nodes import node_model, reference_node, run_node
from .support import assert_close, assert_written_agrees, model, normal


def textbook(op, *inputs, **options):
    wide = [x.astype(np.float64) if x is not None and x.dtype == np.float32 else x for x in inputs]
    source, feeds = node_model(op, wide, opset=25, **options)
    with np.errstate(all="ignore"):
        return [x.astype(inputs[0].dtype) for x in ReferenceEvaluator(source).run(None, feeds)]


def assert_as_textbook(op, *inputs, **options):
    source, feeds = node_model(op, inputs, opset=25, **options)
    for actual, expected in zip(
        InferenceSession(source).run(None, feeds), textbook(op, *inputs, **options), strict=True
    ):
        assert_close(actual, expected, 1e-5)


def operands(batch=2, heads=4, kv_heads=2, queries=5, keys=7, depth=16, width=12):
    return (
        normal(batch, heads, queries, depth, seed=1),
        normal(batch, kv_heads, keys, depth, seed=2),
        normal(batch, kv_heads, keys, width, seed=3),
    )


def joined(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


WINDOWS = [{}, {"is_causal": 1}, {"is_causal": 1, "left_window_size": 70}, {"right_window_size": 3}]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(("queries", "depth"), [(1, 64), (2, 24), (53, 64)])
def test_many_blocks_of_keys(queries, depth, window, variant):
    q, k, v = operands(queries=queries, keys=601, depth=depth, width=depth)
    mask = normal(2, 1, queries, 601) * 4
    assert_as_textbook("Attention", q, k, v, mask, None, None, np.array([601, 290]), **window)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize(
    "window", [{"is_causal": 1}, {"left_window_size": 1, "right_window_size": 2}], ids=str
)
def test_every_input_and_output(window, mode, dtype):
    q, k, v = (joined(x).astype(dtype) for x in operands())
    past = (x.astype(dtype) for x in operands(keys=3)[1:])
    options = {
        "q_num_heads": 4,
        "kv_num_heads": 2,
        "softcap": 2.0,
        "scale": 0.25,
        "qk_matmul_output_mode": mode,
    }
    if mode == 0:  # The reference caps these scores too, against its specification.
        del options["softcap"]
    mask = normal(4, 5, 8) > -0.5 if mode % 2 else normal(8).astype(dtype)
    assert_as_textbook(
        "Attention", q, k, v, np.broadcast_to(mask, (4, 5, 8)), *past, outputs=4, **options, **window
    )


def test_a_row_that_is_all_masked_gives_zeros():
    zeros, v = np.zeros((1, 1, 2, 2), np.float32), np.float32([[[[1, 2], [3, 6]]]])
    mask = np.array([[True, True], [False, False]])
    assert run_node("Attention", zeros, zeros, v, mask).tolist() == [[[[2, 4], [0, 0]]]]


@pytest.mark.parametrize("window", WINDOWS[:3], ids=str)
@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_spreads_as_in_the_textbook(value, which, window):
    inputs = operands(batch=1, queries=150, keys=150, depth=8, width=8)
    inputs[which][0, 1, 140, 2] = inputs[which][0, 0, 5, 3] = value
    mask = np.ones((150, 150), bool)
    mask[5] = mask[:, 17] = False
    assert_as_textbook("Attention", *inputs, mask, **window)


def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_later():
    (q, k, v), mask = operands(), normal(5, 1)
    assert_close(run_node("Attention", q, k, v, mask, opset=23), *textbook("Attention", q, k, v))
    assert_as_textbook("Attention", q, k, v, mask)


def test_huge_values_do_not_overflow():
    q, k, v = operands(keys=70)
    assert_as_textbook("Attention", q * 0.01, k, np.abs(v) * np.float32(5e37))


def test_padding_beyond_a_length_is_never_read():
    q, k, v = operands()
    (expected,) = textbook("Attention", q, k[:, :, :4], v[:, :, :4])
    k[:, :, 4:] = v[:, :, 4:] = np.nan
    assert_close(run_node("Attention", q, k, v, None, None, None, np.array([4, 4])), expected)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("queries", [1, 200])
def test_the_bits_depend_on_neither_threads_nor_batch(queries, window, set_threads):
    q, k, v = operands(batch=3, heads=2, kv_heads=1, queries=queries, keys=700, depth=64, width=64)
    lengths = np.array([450, 700, 3])
    set_threads(1)
    together = run_node("Attention", q, k, v, None, None, None, lengths, **window)
    set_threads(5)
    alone = run_node("Attention", q[:1], k[:1], v[:1], None, None, None, lengths[:1], **window)
    assert alone.tobytes() == together[:1].tobytes()


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"queries": 0}, {"keys": 0}, {"width": 0}], ids=str)
def test_empty_operands(sizes):
    q, k, v = operands(**sizes)
    np.testing.assert_array_equal(
        run_node("Attention", q, k, v, is_causal=1), np.zeros(q.shape[:3] + v.shape[3:])
    )


Q, K, V = operands()
FAULTS = {
    "do not fit each other": ([Q[:, :3], K, V], {}),
    "does not broadcast|do not broadcast": ([Q, K, V, normal(5, 8)], {}),
    "cannot have 8 of 7 keys": ([Q, K, V, None, None, None, np.array([1, 8])], {}),
    "go together": ([Q, K, V, None, K], {}),
    "number of heads of at least 1": ([Q[0], K[0], V[0]], {}),
    "at least -1, not -2": ([Q, K, V], {"left_window_size": -2}),
    "cannot reshape": ([Q[0], K[0], V[0]], {"q_num_heads": 3, "kv_num_heads": 3}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_explained(message):
    inputs, attributes = FAULTS[message]
    with pytest.raises(ValueError, match=message):
        run_node("Attention", *inputs, **attributes)


def test_attention_is_written_again():
    body = """n = RMSNormalization(x, gain) q = RotaryEmbedding<num_heads=2>(n, cos, sin)
        y, keys, values = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(q, q, x, "", past, past)"""
    signature = "(float[1,3,8] x, float[1,2,N,4] past) => (float[] y, float[] keys, float[] values)"
    source = model(signature, body, 23, gain=(8,), cos=(1, 3, 2), sin=(1, 3, 2))
    assert_written_agrees(source, {"x": normal(1, 3, 8), "past": normal(1, 2, 5, 4)})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("axis", "scale"), [(-1, (37,)), (1, (37,)), (0, (3, 1)), (2, (2, 3, 37))])
def test_rms_normalization(axis, scale, dtype, variant):
    x, gains = normal(2, 3, 37).astype(dtype), normal(*scale).astype(dtype)
    assert_as_textbook("RMSNormalization", x, gains, axis=axis, epsilon=0.25)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 6])
@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 5, 24)])
def test_rotary_embedding(shape, turned, interleaved):
    cos, sin = (normal(9, (turned or 8) // 2, seed=seed) for seed in (1, 2))
    inputs = normal(*shape), cos, sin, np.arange(10).reshape(2, 5) % 9
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 3, "opset": 23}
    assert_close(
        run_node("RotaryEmbedding", *inputs, **options), reference_node("RotaryEmbedding", *inputs, **options)
    )


def test_positions_are_checked():
    with pytest.raises(ValueError, match="position 9 is not among the table's 9"):
        run_node("RotaryEmbedding", normal(1, 1, 1, 4), normal(9, 2), normal(9, 2), np.array([[9]]))
    with pytest.raises(ValueError, match="no room for 2 from index 3"):
        run_node("TensorScatter", normal(1, 4, 3), normal(1, 2, 3), np.array([3]))
