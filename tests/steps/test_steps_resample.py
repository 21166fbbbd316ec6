import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native._spec.encoding import Encoding
from uif_native._spec.window import Window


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
    spans = (kernel - 1) * dilations + 1
    size = np.maximum(size, spans)
    outputs = np.minimum(-((spans - size - before - after) // strides) + 1, -(-(size + before) // strides))
    batch, channels = rng.integers(1, 3), rng.choice([1, 3, 8, 21, 64, 75])
    options = [values.tolist() for values in (kernel, strides, dilations, before, after)]
    return (batch, *size, channels), (batch, *outputs, channels), options


def pool(run, x, options, **parameters):
    """With the channels last, and with a last window that may reach past the padding."""
    kernel, strides, dilations, before, after = options
    window = Window(kernel, strides, dilations, list(zip(before, after, strict=True)))
    return np.moveaxis(run("pool", np.moveaxis(x, -1, 1), window=window, ceil_mode=True, **parameters), 1, -1)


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
        x = image(rng, shape, dtype)
        if dtype is np.float32:
            x[x > 124] = rng.choice([np.nan, np.inf, -np.inf], (x > 124).sum())
        assert_array_equal(pool(run, x, options), windows(x, out_shape, options, lowest, lowest).max(axis=0))


@pytest.mark.parametrize("count_padding", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_average_pool(run, rng, dtype, count_padding):
    for _ in range(20):
        shape, out_shape, options = random_pooling(rng)
        x = image(rng, shape, dtype)
        quantizations = (
            {}
            if dtype is np.float32
            else {"input": Encoding(x.dtype, 0.5, 9), "result": Encoding(x.dtype, 0.7, 20)}
        )
        out = pool(run, x, options, average=True, count_padding=count_padding, **quantizations)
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
    x = np.arange(1, 6, dtype=np.float32).reshape(1, 5, 1)
    assert pool(run, x, ([2], [2], [1], [1], [0])).ravel().tolist() == [1, 3, 5]


def test_a_huge_window_costs_no_more_than_the_input(run):
    x = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
    assert pool(run, x, ([2**31 - 1] * 2, [1, 1], [1, 1], [2**30] * 2, [2**30 - 4] * 2)).item() == 8


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (1, 4, 4, 0)])
def test_empty_images(run, shape):
    assert pool(run, np.empty(shape, np.float32), ([1, 1], [1, 1], [1, 1], [0, 0], [0, 0])).shape == shape


@pytest.mark.parametrize(
    ("mode", "dtype"), [("nearest", np.uint8), ("nearest", np.int64), ("linear", np.float32)]
)
def test_resize(run, rng, mode, dtype):
    for _ in range(20):
        shape, out_shape, _ = random_pooling(rng)
        if rng.random() < 0.5:
            shape, out_shape = out_shape, shape
        x = np.moveaxis(image(rng, shape, dtype), -1, 1)
        expected, sizes = x.astype(np.float64), [*x.shape[:2], *out_shape[1:-1]]
        for axis in range(2, x.ndim):
            old, new = x.shape[axis], sizes[axis]
            places = np.arange(new, dtype=np.float32) / np.float32(new / old)
            places = np.arange(new) * old // new if mode == "nearest" else places
            expected = np.apply_along_axis(
                functools.partial(np.interp, places, np.arange(old)), axis, expected
            )
        options = {"coordinates": "asymmetric", "rounding": "floor", "policy": "stretch", "cubic_a": 0}
        assert_allclose(
            run("resize", x, None, sizes, mode=mode, **options), expected, atol=3e-5 * (mode == "linear")
        )


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_of_any_width_on_any_axis(run, rng, mode):
    for _ in range(30):
        x = image(rng, tuple(rng.integers(1, 5, rng.integers(1, 7))), np.int16)
        widths = rng.integers(0, 7, (2, x.ndim)) * (rng.random(x.ndim) < 0.4)
        expected = x
        for axis, (before, after) in enumerate(widths.T):  # By indices: NumPy's wide "wrap" has varied.
            n, places = x.shape[axis], np.arange(-before, x.shape[axis] + after)
            mirrored = n - 1 - np.abs(places % max(2 * n - 2, 1) - (n - 1))
            sources = {"reflect": mirrored, "wrap": places % n}.get(mode, places.clip(0, n - 1))
            expected = expected.take(sources, axis)
        expected = np.pad(x, widths.T) if mode == "constant" else expected
        assert_array_equal(run("pad", x, widths.ravel(), mode=mode), expected)
