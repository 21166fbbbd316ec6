"""Elementwise operators on every type, against NumPy and Python's own integers."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .nodes import run_node

SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    0.5,
    -0.5,
    1.5,
    2.5,
    1,
    -1,
    1e-30,
    2**23 - 0.5,
    2**52 + 1,
    3e38,
]
REALS = np.concatenate([SPECIAL, np.random.default_rng(0).standard_normal(4100) * 3])
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FUNCTIONS = {
    **{op: getattr(np, op.lower()) for op in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Log", "Log1p", "Expm1")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_functions_of_reals(dtype, tolerance):
    x = REALS.astype(dtype)
    with np.errstate(all="ignore"):
        for op, function in FUNCTIONS.items():
            expected = function(x.astype(np.float64)).astype(dtype)
            assert_allclose(run_node(op, x), expected, rtol=tolerance, err_msg=op)
        for power in (2, 3, 0.5, -1, 1.5):
            exponent = np.full(len(x), power, dtype)
            expected = np.power(x.astype(np.float64), exponent).astype(dtype)
            assert_allclose(run_node("Pow", x, exponent), expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_and_tests_are_exact(dtype):
    x = REALS.astype(dtype)
    for op, function in {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "IsNaN": np.isnan}.items():
        actual, expected = run_node(op, x), function(x)
        assert_array_equal(actual, expected, strict=True)
        assert_array_equal(np.signbit(actual[x == x]), np.signbit(expected[x == x]))
    for low, high in itertools.product((0, 1), repeat=2):
        expected = np.isneginf(x) & bool(low) | np.isposinf(x) & bool(high)
        assert_array_equal(run_node("IsInf", x, detect_negative=low, detect_positive=high), expected)


def test_any_byte_but_zero_is_true():
    a, b = np.array(list(itertools.product([0, 1, 2, 255], repeat=2)) * 9, np.uint8).T.copy()
    for op, function in {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}.items():
        assert_array_equal(run_node(op, a.view(bool), b.view(bool)).view(np.uint8), function(a, b))
    assert_array_equal(run_node("Equal", a.view(bool), b.view(bool)), (a > 0) == (b > 0))
    assert_array_equal(run_node("Where", a.view(bool), a, b), np.where(a, a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bits(dtype):
    low, high, bits = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), np.iinfo(dtype).bits
    values = [low, max(low, -5), 0, 1, 3, bits - 1, bits, 33, 65, high]
    row = np.array(values, dtype)
    column = row[:, None]
    for name in ("And", "Or", "Xor"):
        expected = getattr(np, f"bitwise_{name.lower()}")(column, row)
        assert_array_equal(run_node(f"Bitwise{name}", column, row), expected, strict=True)
    assert_array_equal(run_node("BitwiseNot", row), ~row, strict=True)
    counts = [count if 0 <= count < bits else bits for count in values]
    left = [[((a << count) - low) % 2**bits + low for count in counts] for a in values]
    assert run_node("BitShift", column, row, direction="LEFT").tolist() == left
    right = [[a >> count for count in counts] for a in values]
    assert run_node("BitShift", column, row, direction="RIGHT").tolist() == right


def test_floats_have_no_bits():
    with pytest.raises(ValueError, match="needs integers, not float32"):
        run_node("BitwiseNot", np.ones(2, np.float32))


def test_an_integer_to_a_negative_power_is_truncated():
    assert run_node("Pow", np.array([2, 1, -1, -1]), np.array([-1, -1, -1, -2])).tolist() == [0, 1, -1, 1]


def test_mean_broadcasts():
    terms = [np.array(x, np.float32) for x in ([[3], [6]], [0, 3], 9)]
    assert run_node("Mean", *terms).tolist() == [[4, 5], [5, 6]]
