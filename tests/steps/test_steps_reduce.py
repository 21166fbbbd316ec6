import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native._spec.activation import RELU

from .support import scattered

STACKS = [
    (1, 1, 1),
    (3, 7, 1),
    (40, 1000, 1),
    (2, 49, 300),
    (1, 3137, 24),
    (2, 1100, 131),
    (5, 3, 2),
    (0, 4, 4),
    (3, 4, 0),
]


@pytest.mark.parametrize("shape", STACKS, ids=str)
def test_mean(run, rng, shape):
    x = rng.standard_normal(shape, np.float32)
    assert_allclose(run("reduce", x, [1], reduction="mean"), x.mean(axis=1, dtype=np.float64), atol=2e-7)


@pytest.mark.parametrize("shape", [*STACKS, (2, 0, 1), (2, 0, 3)], ids=str)
@pytest.mark.parametrize("specials", [0, 9])
def test_sums_and_extremes(run, rng, shape, specials):
    x = rng.standard_normal(shape, np.float32) - 4
    if x.size:
        x.flat[rng.integers(x.size, size=specials)] = np.resize([np.nan, np.inf, -np.inf], specials)
    assert_array_equal(run("reduce", x, [1], reduction="max"), x.max(axis=1, initial=-np.inf))
    assert_array_equal(run("reduce", x, [1], reduction="min"), x.min(axis=1, initial=np.inf))
    with np.errstate(invalid="ignore"):
        assert_allclose(run("reduce", x, [1], reduction="sum"), x.sum(axis=1, dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("inner", [1, 2])
def test_a_long_mean_does_not_drift_and_an_empty_one_is_zero(run, inner):
    x = np.full((1, 1_000_000, inner), 0.1, np.float32)
    assert_allclose(run("reduce", x, [1], reduction="mean"), 0.1, rtol=1e-6)
    assert run("reduce", x[:, :0], [1], reduction="mean").ravel().tolist() == [0] * inner


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", STACKS, ids=str)
def test_softmax_far_from_zero(run, rng, shape, log):
    x = rng.standard_normal(shape, np.float32) * 3 - 1000
    expected = x - np.logaddexp.reduce(x.astype(np.float64), axis=1, keepdims=True)
    assert_allclose(
        run("softmax", x, axis=1, log=log),
        expected if log else np.exp(expected),
        rtol=2e-6,
        atol=1e-6 if log else 0,
    )


@pytest.mark.parametrize("inner", [1, 3])
@pytest.mark.parametrize("n", [3, 21])
def test_softmax_gives_masked_entries_nothing_and_spreads_nan(run, n, inner):
    x = np.full((2, n, inner), -np.inf, np.float32)
    x[:, :2], x[1, 2] = 5, np.nan
    expected = np.zeros_like(x)
    expected[0, :2], expected[1] = 0.5, np.nan
    assert_array_equal(run("softmax", x, axis=1), expected)


@pytest.mark.parametrize("inner", [1, 3])
def test_log_softmax_keeps_the_digits_of_a_near_certain_class(run, inner):
    x = np.array([[0, -18, -18], [-18, -18, 0], [0, -18, 0]], np.float32)[..., None].repeat(inner, 2)
    expected = x - np.log(np.exp(x.astype(np.float64)).sum(axis=1, keepdims=True))
    assert_allclose(run("softmax", x, axis=1, log=True), expected, rtol=1e-6)


def normalised(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


# At an offset of 1000 the input itself is only good to 3e-5, but a one-pass variance would be off by 10%.
OFFSETS = pytest.mark.parametrize(("offset", "tolerance"), [(0, 3e-6), (1000, 2e-3)])


@OFFSETS
@pytest.mark.parametrize("shape", [(2, 1), (3, 7), (200, 197), (2, 20001)], ids=str)
def test_layer_norm(run, rng, shape, offset, tolerance):
    x = rng.standard_normal(shape, np.float32) + offset
    scale, bias = rng.standard_normal((2, shape[1]), np.float32)
    out = run("layer_norm", x, scale, bias, axis=1, epsilon=1e-3)
    assert_allclose(out, normalised(x, 1) * scale + bias, atol=tolerance)


@OFFSETS
@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 9, 3), 3), ((1, 3001, 24), 4), ((3, 70, 150), 1), ((2, 1, 32), 2)]
)
def test_group_norm_on_a_channel_slice(run, rng, shape, groups, offset, tolerance):
    batch, pixels, channels = shape
    x = (rng.standard_normal((batch, pixels, channels + 2), np.float32) + offset)[..., 1:-1]
    x += np.linspace(0, 2, pixels, dtype=np.float32)[:, None]  # So that the segments' means differ.
    scale, bias = rng.standard_normal((2, channels), np.float32)
    expected = normalised(x.reshape(batch, pixels, groups, -1), (1, 3)).reshape(shape) * scale + bias
    out = run("group_norm", x.transpose(0, 2, 1), scale, bias, groups=groups, epsilon=1e-3, activation=RELU)
    assert_allclose(out.transpose(0, 2, 1), np.maximum(expected, 0), atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
def test_any_axes_of_any_layout(run, rng, dtype):
    for _ in range(30):
        x = scattered(rng, tuple(rng.integers(1, 5, 4)), dtype)
        axes = tuple(rng.choice(4, rng.integers(1, 5), replace=False))
        for name, function in (("max", np.max), ("min", np.min), ("sum", np.sum)):
            expected = function(x, axes, keepdims=True).astype(dtype)
            assert_allclose(run("reduce", x, axes, reduction=name, keeps_axes=True), expected, atol=1e-2)
        axis = int(axes[0])
        assert_array_equal(run("arg_max", x, axis=axis), x.argmax(axis))
        assert_array_equal(
            run("arg_max", x, axis=axis, last=True), x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)
        )
