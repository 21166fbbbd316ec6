"""`precision=` in the array interface."""

import pickle

import numpy as np
import pytest

import uif_native as uif

RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    return RNG.integers(-99, 100, shape).astype(np.float32)


@pytest.mark.parametrize("algorithm", ["auto", "measure"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_under_strict_a_huge_value_stays_in_its_own_field(rank, transposed, algorithm):
    x, weight = whole_numbers(1, 32, *[(1024, 32, 12)[rank - 1]] * rank), whole_numbers(32, 32, *[3] * rank)
    kind = getattr(uif, f"Conv{'Transpose' * transposed}{rank}d")
    function = getattr(uif, f"conv{'_transpose' * transposed}{rank}d")
    options = {"padding": 1, "algorithm": algorithm, "precision": "strict"}
    layer = kind(weight, **options)
    clean = layer(x)
    x[(0, 3, *[6] * rank)] = 1e20
    outside = np.ones(x.shape, bool)
    outside[(..., *[slice(5, 8)] * rank)] = False
    for result in (layer(x), pickle.loads(pickle.dumps(layer))(x), function(x, weight, **options)):
        np.testing.assert_array_equal(result[outside], clean[outside])


def test_the_variable_sets_the_default_and_overrules_winograd(monkeypatch):
    x, weight = RNG.standard_normal((1, 32, 16, 16), np.float32), whole_numbers(32, 32, 3, 3)
    plain = uif.conv2d(x, weight, algorithm="direct")
    saved = pickle.dumps(uif.Conv2d(weight, algorithm="winograd"))
    assert (uif.conv2d(x, weight, algorithm="winograd") != plain).any()
    monkeypatch.setenv("UIF_NATIVE_PRECISION", " Strict ")
    np.testing.assert_array_equal(uif.conv2d(x, weight, algorithm="winograd"), plain)
    np.testing.assert_array_equal(pickle.loads(saved)(x), plain)
    assert uif.Conv2d(weight, algorithm="winograd", precision="fast").plan(x.shape).algorithm == "winograd"
    monkeypatch.setenv("UIF_NATIVE_PRECISION", "exact")
    with pytest.raises(ValueError, match=r"UIF_NATIVE_PRECISION must be one of .*not 'exact'"):
        uif.Conv2d(weight)


def test_strict_and_winograd_contradict_each_other():
    with pytest.raises(ValueError, match='precision="strict" rules out algorithm="winograd"'):
        uif.Conv2d(whole_numbers(4, 4, 3, 3), algorithm="winograd", precision="strict")


@pytest.mark.parametrize(
    "product",
    [
        uif.matmul,
        uif.gemm,
        lambda a, b, **options: uif.Linear(b.T, **options)(a),
        lambda a, b, **options: uif.conv1d(a, b.T[..., None], layout="NWC", **options),
    ],
)
def test_every_product_takes_every_precision_and_no_other(product):
    a, b = whole_numbers(5, 7), whole_numbers(7, 3)
    for precision in ("strict", "default", "FAST"):
        np.testing.assert_array_equal(product(a, b, precision=precision), a @ b)
    with pytest.raises(ValueError, match="'strict', 'default', 'fast', not 'half'"):
        product(a, b, precision="half")
    with pytest.raises(TypeError, match="not None"):
        product(a, b, precision=None)
