import itertools

import numpy as np
import pytest

import uif_native as uif

from .memory import ARRANGEMENTS, guarded, needs_guard_pages
from .reference import ACTIVATIONS, FLOATS, assert_close, sample, wide

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_tile_and_block_edges(rng, threads, dtype):
    for inputs, outputs in [(1, 1), (3, 7), (16, 16), (17, 33), (65, 49), (300, 130), (1100, 70), (31, 600)]:
        weight, bias = sample(rng, (outputs, inputs), dtype), sample(rng, outputs, dtype)
        x, residual = sample(rng, (131, inputs), dtype), sample(rng, (131, outputs), dtype)
        expected = np.maximum(wide(x) @ wide(weight).T + wide(bias) + wide(residual), 0)
        layer = uif.Linear(weight, bias, activation="relu")
        for rows in [*range(15), 31, 131]:
            result = layer(x[:rows], residual=residual[:rows])
            assert_close(result, expected[:rows], dtype, context=(rows, inputs, outputs))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_the_activation_follows_bias_and_residual(rng, activation):
    x, weight = sample(rng, (9, 6)), sample(rng, (21, 6)) / 2
    bias, residual = sample(rng, 21), sample(rng, (9, 21))
    expected = ACTIVATIONS[activation](wide(x) @ wide(weight).T + bias + residual)
    assert_close(uif.Linear(weight, bias, activation=activation)(x, residual=residual), expected)


@pytest.mark.parametrize("leading", [(), (4,), (2, 3), (2, 0, 3), (2, 3, 1, 4), (2, 3, 2, 1, 2, 3)], ids=str)
def test_any_leading_axes_in_any_arrangement(rng, leading):
    x, weight, residual = sample(rng, (*leading, 5)), sample(rng, (7, 5)), sample(rng, (*leading, 7))
    expected = wide(x) @ wide(weight).T + residual
    for first, second in itertools.product(ARRANGEMENTS.values(), repeat=2):
        layer, out = uif.Linear(first(weight)), first(np.zeros_like(residual))
        for _ in range(2):  # The second call takes the short way.
            assert_close(layer(first(x), residual=second(residual)), expected)
            assert layer(second(x), residual=residual, out=out) is out
            assert_close(out.astype(np.float32), expected)


def test_one_layer_takes_every_type(rng):
    weight = sample(rng, (19, 23), np.float16)
    layer = uif.Linear(weight)
    for dtype in [*FLOATS, np.dtype(np.uint8)] * 2:
        x = sample(rng, (3, 23), dtype)
        assert_close(layer(x), wide(x) @ wide(weight).T, (x[0] * weight[0]).dtype)


def test_a_wider_residual_widens_only_its_own_call(rng):
    x, weight, residual = sample(rng, (3, 4)), sample(rng, (5, 4)), sample(rng, (3, 5), np.float64)
    layer, product = uif.Linear(weight), wide(x) @ wide(weight).T
    for _ in range(2):
        assert_close(layer(x, residual=residual), product + residual, np.float64)
        assert_close(layer(x), product)


def test_empty_weights():
    assert uif.Linear(np.ones((3, 0)), [1, 2, 3])(np.ones((2, 0))).tolist() == [[1, 2, 3]] * 2
    assert uif.Linear(np.ones((0, 3)))(np.ones((2, 3))).shape == (2, 0)


def test_out_may_be_the_input_or_the_residual(rng, threads):
    x, weight = sample(rng, (200, 600)), sample(rng, (600, 600))
    layer = uif.Linear(weight)
    expected, residual = layer(x, residual=x), x.copy()
    assert np.array_equal(layer(x, residual=residual, out=residual), expected)
    assert np.array_equal(layer(x, residual=x, out=x), expected)


@needs_guard_pages
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_guard_pages(rng, dtype):
    for rows, inputs, outputs, at_end in itertools.product((1, 7), (1, 3, 17), (1, 2, 9, 17), (True, False)):
        shapes = (rows, inputs), (outputs, inputs), outputs, (rows, outputs), (rows, outputs)
        x, weight, bias, residual, out = (guarded(sample(rng, shape, dtype), at_end) for shape in shapes)
        expected = wide(x) @ wide(weight).T + wide(bias) + wide(residual)
        assert_close(uif.Linear(weight, bias)(x, residual=residual, out=out), expected, dtype)
