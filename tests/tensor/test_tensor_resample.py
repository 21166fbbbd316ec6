import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native._core import tensor


def image(rng, shape, dtype=np.float32):
    """Half of the time, a channel slice of a wider image."""
    wide = rng.integers(-128, 128, (*shape[:-1], shape[-1] + rng.choice([0, 3]))).astype(dtype)
    return wide[..., : shape[-1]]


def random_pooling(rng):
    """A shape, an output shape that may hang past the padding, and kernel, strides, dilations and pads."""
    rank = int(rng.integers(1, 4))
    size = rng.integers(1, [600, 30, 9][rank - 1], rank)
    kernel, strides, dilations = rng.integers(1, 4, (3, rank))
    before, after = rng.integers(0, 3, (2, rank))
    outputs = np.maximum(-(((kernel - 1) * dilations + 1 - size - before - after) // strides) + 1, 1)
    batch, channels = rng.integers(1, 3), rng.choice([1, 3, 8, 21, 64, 75])
    options = [values.tolist() for values in (kernel, strides, dilations, before, after)]
    return (batch, *size, channels), (batch, *outputs, channels), options


def windows(x, out_shape, options, padding, beyond):
    """Every window's cells along a new first axis."""
    kernel, strides, dilations, before, after = options
    x = np.pad(
        x.astype(np.float64), [(0, 0), *zip(before, after, strict=True), (0, 0)], constant_values=padding
    )
    x = np.pad(x, [(0, 0), *[(0, 9)] * len(kernel), (0, 0)], constant_values=beyond)
    cells = []
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilations, strides, out_shape[1:-1], strict=True)
        cells.append(x[(slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))])
    return np.array(cells)


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -np.inf), (np.int8, -128), (np.uint8, 0)])
def test_max_pool(run, rng, dtype, lowest):
    for _ in range(30):
        shape, out_shape, options = random_pooling(rng)
        x, out = image(rng, shape, dtype), image(rng, out_shape, dtype)
        if dtype is np.float32:
            x[x > 124] = rng.choice([np.nan, np.inf, -np.inf], (x > 124).sum())
        run(tensor.max_pool(x, out, *options[:4]), out)
        assert_array_equal(out, windows(x, out_shape, options, lowest, lowest).max(axis=0))


@pytest.mark.parametrize("count_padding", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_average_pool(run, rng, dtype, count_padding):
    for _ in range(20):
        shape, out_shape, options = random_pooling(rng)
        x, out = image(rng, shape, dtype), image(rng, out_shape, dtype)
        quantizations = () if dtype is np.float32 else ((0.5, 9), (0.7, 20))
        run(tensor.average_pool(x, out, *options, count_padding, *quantizations), out)
        cells = windows(
            (x - 9.0) * 0.5 if quantizations else x,
            out_shape,
            options,
            0 if count_padding else np.nan,
            np.nan,
        )
        counts = np.isfinite(cells).sum(axis=0)
        expected = np.nansum(cells, axis=0)[counts > 0] / counts[counts > 0]
        if quantizations:
            assert_allclose(out[counts > 0], expected / 0.7 + 20, rtol=0, atol=0.5001)
        else:
            assert_allclose(out[counts > 0], expected, rtol=1e-6)


def test_max_pool_with_a_last_window_past_the_padding(run):
    x, out = np.arange(1, 6, dtype=np.float32).reshape(1, 5, 1), np.empty((1, 3, 1), np.float32)
    assert run(tensor.max_pool(x, out, [2], [2], [1], [1]), out).ravel().tolist() == [1, 3, 5]


def test_a_huge_window_costs_no_more_than_the_input(run):
    x, out = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1), np.empty((1, 1, 1, 1), np.float32)
    assert run(tensor.max_pool(x, out, [2**31 - 1] * 2, [1, 1], [1, 1], [2**30] * 2), out).item() == 8


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (1, 4, 4, 0), (1, 0, 4, 3)])
def test_empty_images(run, shape):
    x = np.empty(shape, np.float32)
    assert run(tensor.max_pool(x, x.copy(), [1, 1], [1, 1], [1, 1], [0, 0]), x).size == 0


@pytest.mark.parametrize(("taps", "dtype"), [(0, np.uint8), (0, np.int64), (1, np.float32), (4, np.float32)])
def test_resize(run, rng, taps, dtype):
    for _ in range(20):
        shape, out_shape, _ = random_pooling(rng)
        if rng.random() < 0.5:
            shape, out_shape = out_shape, shape
        x, out = image(rng, shape, dtype), image(rng, out_shape, dtype)
        indices = [
            rng.integers(0, n, (m, taps or 1)) for n, m in zip(shape[1:-1], out_shape[1:-1], strict=True)
        ]
        weights = [
            rng.random(table.shape, np.float32) / taps if taps else np.ones(table.shape) for table in indices
        ]
        expected = x.astype(np.float64)
        for axis, (table, factors) in enumerate(zip(indices, weights, strict=True), 1):
            expected = np.moveaxis((np.moveaxis(expected, axis, -1)[..., table] * factors).sum(-1), -1, axis)
        operation = tensor.resize(x, out, indices, weights if taps else None)
        indices[0][:] = math.prod(shape) ** 2  # It keeps tables of its own.
        assert_allclose(run(operation, out), expected, atol=3e-5 if taps else 0)
