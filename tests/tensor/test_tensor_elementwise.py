import gc
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native._core import tensor

NONE = ("none", 0.0, 0.0)
erf = np.vectorize(math.erf)
UNARY = {
    NONE: lambda x: x,
    ("clamp", -1.0, math.inf): lambda x: np.maximum(x, -1),
    ("leaky_relu", 0.25, 0.0): lambda x: np.where(x < 0, x / 4, x),
    ("sigmoid", 0.0, 0.0): lambda x: 1 / (1 + np.exp(-x)),
    ("hardsigmoid", 0.25, 0.5): lambda x: np.clip(x / 4 + 0.5, 0, 1),
    ("tanh", 0.0, 0.0): np.tanh,
    ("erf", 0.0, 0.0): erf,
    ("exp", 0.0, 0.0): np.exp,
    ("sqrt", 0.0, 0.0): np.sqrt,
    ("elu", 1.5, 0.0): lambda x: np.where(x < 0, 1.5 * np.expm1(x), x),
    ("softplus", 0.0, 0.0): lambda x: np.logaddexp(x, 0),
    ("mish", 0.0, 0.0): lambda x: x * np.tanh(np.logaddexp(x, 0)),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda a, b: np.where(a < 0, a * b, a),
}
SPECIAL = np.array([0, 1, -1, 3e38, -3e38, 1e-30, np.inf, -np.inf, np.nan], np.float32)
SHAPES = [
    (),
    (1,),
    (0, 3),
    (7,),
    (5000, 3),
    (2, 33, 17),
    (3, 2, 9000),
    (2, 70, 15, 41),
    (2, 3, 2, 2, 3, 2, 2, 3),
]


def scattered(rng, shape, dtype=np.float32, *, broadcast=True):
    """Random values behind random strides: permuted, reversed, spaced out or repeated."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    kept = [1 if broadcast and rng.random() < 0.3 else size for size in shape]
    memory = rng.uniform(0, 100, [kept[axis] * abs(steps[axis]) for axis in order])
    array = (
        np.asarray(memory if np.dtype(dtype).kind == "u" else memory - 50)
        .astype(dtype)
        .transpose(np.argsort(order))
    )
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(array, shape) if broadcast else array


@pytest.mark.parametrize("activation", UNARY, ids=lambda activation: activation[0])
def test_unary_is_accurate_from_tiny_to_huge(run, activation):
    sizes = np.concatenate([np.geomspace(1e-12, 80, 1500), np.linspace(0, 6, 1501), [88.7, 89, 200]])
    x = np.concatenate([sizes, -sizes, SPECIAL]).astype(np.float32)
    out = np.empty_like(x)
    with np.errstate(all="ignore"):
        expected = UNARY[activation](x.astype(np.float64)).astype(np.float32)
    absolute = 1e-7 if activation[0] == "hardsigmoid" else 1e-35
    assert_allclose(run(tensor.unary(x, out, activation), out), expected, rtol=2e-6, atol=absolute)


@pytest.mark.parametrize("op", BINARY)
def test_binary_follows_ieee_on_special_values(run, op):
    a, b = (np.ascontiguousarray(grid) for grid in np.meshgrid(SPECIAL, SPECIAL))
    out = np.empty_like(a)
    with np.errstate(all="ignore"):
        assert_array_equal(run(tensor.binary(op, a, b, out, NONE), out), BINARY[op](a, b))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_arithmetic_takes_any_strides(run, rng, shape):
    for op, function in BINARY.items():
        a, b, c = (scattered(rng, shape) for _ in range(3))
        out = scattered(rng, shape, broadcast=False)
        run(tensor.binary(op, a, b, out, ("clamp", -20.0, 30.0)), out)
        assert_array_equal(out, np.clip(function(a, b), -20, 30))
        run(tensor.affine(a, b, c, out, ("leaky_relu", 0.5, 0.0)), out)
        exact = a.astype(np.float64) * b + c
        assert_allclose(out, np.maximum(exact, exact / 2), atol=3e-4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.int32, np.int64])
def test_copy_takes_any_strides_and_type(run, rng, shape, dtype):
    for _ in range(3):
        x, out = scattered(rng, shape, dtype), scattered(rng, shape, dtype, broadcast=False)
        assert_array_equal(run(tensor.copy(x, out), out), x)


@pytest.mark.parametrize("channels", [1, 3, 8, 19])
def test_in_place_on_a_slice_leaves_the_other_channels(run, rng, channels):
    whole = rng.standard_normal((3000, 2 * channels + 1), np.float32)
    a, b = whole[:, :channels], whole[:, channels:-1]
    expected = np.concatenate([a + b, whole[:, channels:]], axis=1)
    run(tensor.binary("add", a, b, a, NONE), a)
    assert_array_equal(whole, expected)


def test_quantize_rounds_half_to_even_and_saturates(run):
    x, out = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300] * 7, np.float32), np.empty(42, np.int8)
    assert run(tensor.quantize(x, out, (1.0, 1)), out).tolist() == [1, 3, 3, 1, -1, 127] * 7
    assert run(tensor.dequantize(out, x, (0.5, 1)), x).tolist() == [0, 1, 1, 0, -1, 63] * 7


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_eight_bit_operators_are_exact(run, rng, shape):
    for op, dtype, zero_point in (("add", np.uint8, 100), ("mul", np.int8, -7)):
        a, b = scattered(rng, shape, np.uint8), scattered(rng, shape, np.int8)
        out = scattered(rng, shape, dtype, broadcast=False)
        run(
            tensor.quantized_binary(
                op, a, b, out, (0.3, 50), (0.7, -3), (0.2, zero_point), ("clamp", -9.0, 99.0)
            ),
            out,
        )
        real = BINARY[op]((a - np.float32(50)) * np.float32(0.3), (b + np.float32(3)) * np.float32(0.7))
        rounded = np.rint(np.clip(real, -9, 99).astype(np.float32) / np.float32(0.2)) + zero_point
        assert_array_equal(out, np.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max))
        table = rng.permutation(256).astype(dtype)
        assert_array_equal(run(tensor.lookup(b, table, out), out), table[b.view(np.uint8)])


@pytest.mark.parametrize("activation", [NONE, ("clamp", 0.0, math.inf), ("clamp", -7.3, 11.1)], ids=str)
@pytest.mark.parametrize("scales", [(0.5, 0.25, 0.5), (0.3, 0.7, 0.41)], ids=["ties", "any"])
def test_quantized_sum_of_every_pair_of_bytes(run, scales, activation):
    grids = np.meshgrid(np.arange(256), np.arange(256))
    sa, sb, scale = np.float32(scales)
    for types in itertools.product([np.int8, np.uint8], repeat=3):
        a, b, out = (grid.astype(dtype) for grid, dtype in zip([*grids, grids[0]], types, strict=True))
        quantizations = zip(scales, (50, 3, 101), strict=True)
        run(tensor.quantized_binary("add", a, b, out, *quantizations, activation), out)
        real = (a.astype(np.float32) - 50) * sa + (b.astype(np.float32) - 3) * sb
        real = real if activation is NONE else np.clip(real, *activation[1:])
        limits = np.iinfo(out.dtype)
        assert_array_equal(out, np.clip(np.rint(real / scale) + 101, limits.min, limits.max))


def test_an_operation_keeps_its_buffers_alive_and_reads_them_afresh():
    a, out = np.ones(100_000, np.float32), np.empty(100_000, np.float32)
    operation = tensor.binary("add", a, np.full(100_000, 2, np.float32), out, NONE)
    gc.collect()
    a[:] = np.full(100_000, 5, np.float32)
    operation()
    assert (out == 7).all()
