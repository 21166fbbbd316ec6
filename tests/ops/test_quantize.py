import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import uif_native as uif

from .memory import ARRANGEMENTS, guarded, needs_guard_pages, rearranged
from .reference import FLOATS, sample, wide

both_types = pytest.mark.parametrize("dtype", ["int8", "uint8"])


def onnx_quantize(x, scale, zero_point, dtype):
    steps = np.rint(x.astype(np.float32) / np.float32(scale)) + zero_point
    return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("axis", [None, 0])
def test_rounds_half_to_even_and_saturates(variant, threads, axis):
    x = [0.5, 1.5, 2.5, -0.5, -1.5, 300] * 7
    assert uif.quantize(x, 1, 1, axis=axis).values.tolist() == [1, 3, 3, 1, -1, 127] * 7
    extremes = [np.inf, -np.inf, 3e38, -3e38, 3e9, 1e300] * 7
    assert (
        uif.quantize(extremes, 0.5, 9, dtype="uint8", axis=axis).values.tolist()
        == [255, 0, 255, 0, 255, 255] * 7
    )


@both_types
@pytest.mark.parametrize("source", FLOATS, ids=str)
def test_matches_onnx_in_any_arrangement(rng, variant, dtype, source):
    # Values on and beside the ties tell a division from a product with the reciprocal.
    x = (rng.integers(-600, 600, (3, 5, 37)) * 0.5 * 0.03).astype(source)
    for arrange in ARRANGEMENTS.values():
        result = uif.quantize(arrange(x), 0.03, 7, dtype=dtype)
        assert result.values.dtype == dtype
        assert np.array_equal(result.values, onnx_quantize(x, 0.03, 7, dtype))
        restored = uif.Quantized(arrange(result.values), 0.03, 7).dequantize()
        assert restored.dtype == np.float32
        assert np.array_equal(restored, (result.values.astype(np.float32) - 7) * np.float32(0.03))


@needs_guard_pages
def test_lengths_up_to_the_threaded_beside_guard_pages(rng, variant, threads):
    for size in [*range(1, 70), 700_001]:
        x = sample(rng, size)
        result = uif.quantize(guarded(x), 0.02, -3)
        assert np.array_equal(result.values, onnx_quantize(x, 0.02, -3, "int8"))
        assert np.array_equal(
            uif.Quantized(guarded(result.values), 0.02, -3).dequantize(), wide(result).astype("f4")
        )


@both_types
@settings(max_examples=60)
@given(array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=3), st.integers(0, 2**32))
def test_parameters_from_the_range_lose_at_most_half_a_step(dtype, shape, seed):
    rng = np.random.default_rng(seed)
    x = np.asarray((sample(rng, shape) + rng.integers(-3, 4)) * 10.0 ** rng.integers(-20, 20), np.float32)
    axis = int(rng.integers(-len(shape), len(shape))) if shape and rng.integers(2) else None
    result = uif.quantize(rearranged(rng, x), dtype=dtype, axis=axis)
    assert (result.shape, result.axis) == (shape, axis and axis % len(shape))
    step = np.reshape(result.scale, [-1 if index == result.axis else 1 for index in range(len(shape))])
    assert np.all(np.abs(result.dequantize() - x) <= 0.501 * step)


@pytest.mark.parametrize(
    ("x", "options", "scale", "zero_point", "values"),
    [
        ([-254, 100], {}, 2, 0, [-127, 50]),
        ([-10, 500], {"dtype": "uint8"}, 2, 5, [0, 255]),
        ([100, 510], {"dtype": "uint8"}, 2, 0, [50, 255]),
        ([-510, -100], {"dtype": "uint8"}, 2, 255, [0, 205]),
        ([-10, 20], {"dtype": "uint8", "scale": 0.5}, 0.5, 20, [0, 60]),
        ([-10, 20], {"scale": 0.5}, 0.5, 0, [-20, 40]),
        ([-40, 20], {"dtype": "uint8", "zero_point": 10}, 4, 10, [0, 15]),
        ([-40, 510], {"dtype": "uint8", "zero_point": 0}, 2, 0, [0, 255]),
        ([0, 0], {}, 1, 0, [0, 0]),
        ([[127, 1], [0, -254]], {"axis": 0}, [1, 2], [0, 0], [[127, 1], [0, -127]]),
    ],
)
def test_missing_parameters(x, options, scale, zero_point, values):
    result = uif.quantize(x, **options)
    assert (result.scale.tolist(), result.zero_point.tolist(), result.values.tolist()) == (
        scale,
        zero_point,
        values,
    )


def test_quantized_shares_its_values_but_not_its_parameters():
    values, scale = np.int8([[1, 2], [3, 4]]), np.float32([1, 10])
    original = uif.Quantized(values, scale, [0, 1], axis=-1)
    scale[:] = 0
    assert original.values is values
    assert repr(original) == "<Quantized int8 (2, 2), axis=1>"
    for each in (original, pickle.loads(pickle.dumps(original))):
        assert each.dequantize().tolist() == [[1, 10], [3, 30]]
        assert not each.scale.flags.writeable


@settings(max_examples=150)
@given(
    array_shapes(min_dims=1, max_dims=7, min_side=0, max_side=4),
    st.sampled_from([*FLOATS, *map(np.dtype, ["int8", "uint8", "int32", "int64"])]),
    st.sampled_from([None, 5]),
    st.integers(0, 2**32),
)
def test_pad_agrees_with_numpy(shape, dtype, value, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 100, shape).astype(dtype)
    widths = [1, (0, 1), [(1, 0)], rng.integers(0, 2, (len(shape), 2)).tolist()][rng.integers(4)]
    result = uif.pad(rearranged(rng, x), widths, value)
    assert result.dtype == dtype
    assert np.array_equal(result, np.pad(x, widths, constant_values=value or 0))


def test_pad_fills_a_quantized_with_its_zero_point():
    whole = uif.Quantized(np.uint8([[1, 2]]), 0.5, 128)
    assert uif.pad(whole, [(0, 1), (1, 0)]).values.tolist() == [[128, 1, 2], [128] * 3]
    assert uif.pad(whole, [(0, 0), (1, 0)], 130).dequantize().tolist() == [[1, -63.5, -63]]
    by_row = uif.Quantized(np.int8([[1], [2]]), [2, 3], [-4, 5], axis=0)
    padded = uif.pad(by_row, [(2, 1), (1, 1)])
    assert padded.axis == 0
    assert np.array_equal(padded.dequantize(), np.pad(by_row.dequantize(), [(2, 1), (1, 1)]))
