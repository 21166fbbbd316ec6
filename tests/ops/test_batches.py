"""With stored weights, a sample's bits do not depend on the rest of its batch."""

import numpy as np
import pytest

import uif_native as uif

from .reference import FLOATS, sample

TYPES = [*FLOATS, np.dtype(np.int8)]


def assert_same_bits(actual, expected, context=""):
    """NaN has many encodings, and which one comes out is no part of the promise."""
    actual, expected = (np.asarray(getattr(x, "values", x)).astype(np.float64) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, str(context))
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), str(context))


def assert_batch_is_irrelevant(layer, x, context="", **options):
    whole = layer(x, **options)
    for part in (slice(0, 1), slice(-1, None), slice(1, 3), slice(0, len(x) // 2 + 1)):
        assert_same_bits(layer(x[part].copy(), **options), whole[part], (context, part))


def make_layer(rng, kind, shape, dtype, channels, **options):
    if dtype == np.int8:
        weight = uif.quantize(sample(rng, shape), 0.04)
        return kind(weight, sample(rng, (channels,)), **options)
    return kind(sample(rng, shape, dtype), sample(rng, (channels,), dtype), **options)


def on_floats(layer, dtype):
    """An 8-bit layer as a function of a float32 array."""
    return (lambda x: layer(uif.quantize(x, 0.03))) if dtype == np.int8 else layer


def make_input(rng, shape, dtype):
    return sample(rng, shape, np.float32 if dtype == np.int8 else dtype)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(("depth", "columns"), [(1000, 1000), (641, 17), (3000, 70), (40, 24)])
def test_a_row_of_a_linear_layer(rng, variant, dtype, depth, columns):
    layer = on_floats(make_layer(rng, uif.Linear, (columns, depth), dtype, columns), dtype)
    x = make_input(rng, (120, depth), dtype)
    whole = layer(x)
    for rows in (1, 2, 3, 4, 5, 7, 8, 9, 17, 97):
        assert_same_bits(layer(x[:rows]), whole[:rows], rows)
    assert_same_bits(layer(x[5]), whole[5])
    for axes in ((120, 1), (1, 120), (2, 3, 4, 5)):
        assert_same_bits(layer(x.reshape(*axes, depth)).reshape(whole.shape), whole, axes)
    assert_same_bits(layer(np.asfortranarray(x)), whole)


def test_a_linear_layer_between_transposed_arrays(rng, variant):
    layer = make_layer(rng, uif.Linear, (24, 200), np.dtype(np.float32), 24)
    x = np.asfortranarray(sample(rng, (300, 200)))
    whole = layer(x, out=np.empty((300, 24), np.float32, order="F"))
    assert_same_bits(layer(x[:1]), whole[:1])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("shape", [(2, 256, 7, 7), (24, 128, 4, 4), (12, 96, 1, 2), (9, 64, 14, 14)], ids=str)
def test_a_3x3_layer(rng, variant, layout, algorithm, shape):
    channels = shape[1]
    weight = sample(rng, (channels, channels, 3, 3))
    layer = uif.Conv2d(weight, sample(rng, (channels,)), padding=1, layout=layout, algorithm=algorithm)
    x = sample(rng, shape)
    x = x if layout == "NCHW" else x.transpose(0, 2, 3, 1).copy()
    assert_batch_is_irrelevant(layer, x)
    # Winograd sums such a tile again, directly.
    x[0, 0, 0, 0], x[-1, -1, -1, -1] = np.inf, np.nan
    assert_batch_is_irrelevant(layer, x)


def test_channels_first_images_whose_batch_is_stored_inside_the_channels(rng, variant):
    layer = make_layer(rng, uif.Conv2d, (24, 200, 1, 1), np.dtype(np.float32), 24)
    for size in (5, 12):
        x = sample(rng, (200, 8, size, size)).swapaxes(0, 1)
        out = np.empty((24, 8, size, size), np.float32).swapaxes(0, 1)
        assert_same_bits(layer(x[:1].copy()), layer(x, out=out)[:1], size)


@pytest.mark.parametrize("seed", range(60))
def test_random_layers(variant, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, transposed, dtype = pick(1, 2, 2, 3), pick(False, False, True), pick(TYPES[0], pick(*TYPES))
    groups, inputs, outputs = pick(
        (1, 3, 20), (1, 40, 33), (1, 130, 70), (1, 700, 9), (3, 24, 24), (20, 1, 1), (4, 1, 12), (8, 4, 4)
    )
    kernel = (pick(1, 2, 3, 3, 5 if rank < 3 else 3),) * rank
    letters = "DHW"[-rank:]
    options = {
        "stride": pick(1, 1, 2),
        "dilation": pick(1, 1, 1, 2),
        "groups": groups,
        "layout": pick(f"NC{letters}", f"N{letters}C"),
        "activation": pick(None, "relu", "silu"),
    }
    options["padding"] = (kernel[0] - transposed) // 2 * options["dilation"]
    kind = getattr(uif, f"Conv{'Transpose' * transposed}{rank}d")
    shape = (groups * inputs, outputs, *kernel) if transposed else (groups * outputs, inputs, *kernel)
    layer = make_layer(rng, kind, shape, dtype, groups * outputs, **options)

    size = [int(rng.integers(1, pick(3, {1: 130, 2: 13, 3: 5}[rank]))) for _ in range(rank)]
    image = (groups * inputs, *size) if options["layout"][1] == "C" else (*size, groups * inputs)
    x = make_input(rng, (pick(3, 5, 20), *image), dtype)
    assert_batch_is_irrelevant(on_floats(layer, dtype), x, (kind, shape, x.shape, dtype, options))


@pytest.mark.parametrize(
    "shape", [(1, 600, 300), (3, 600, 300), (8, 8, 8), (100, 100, 100), (200, 700, 3), (30, 500, 70)], ids=str
)
def test_a_product_with_a_right_operand_of_its_own(rng, variant, threads, shape):
    m, k, n = shape
    a = sample(rng, (5, 2, m, k))
    for b in (sample(rng, (5, 2, k, n)), sample(rng, (5, 1, n, k)).swapaxes(2, 3)):
        whole = uif.matmul(a, b)
        for index in (0, 4):
            assert_same_bits(uif.matmul(a[index], b[index]), whole[index])
