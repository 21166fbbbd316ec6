import gc
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native._spec.activation import KINDS, Activation
from uif_native._spec.encoding import Encoding

from .support import bind, scattered, step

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


INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


@pytest.mark.parametrize("activation", UNARY, ids=lambda activation: activation[0])
def test_unary_is_accurate_from_tiny_to_huge(run, activation):
    sizes = np.concatenate([np.geomspace(1e-12, 80, 1500), np.linspace(0, 6, 1501), [88.7, 89, 200]])
    x = np.concatenate([sizes, -sizes, SPECIAL]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = UNARY[activation](x.astype(np.float64)).astype(np.float32)
    absolute = 1e-7 if activation[0] == "hardsigmoid" else 1e-35
    if activation[0] in KINDS:
        out = run("activation", x, activation=Activation(*activation))
    else:
        out = run("formula", x, formula=activation[0], alpha=activation[1])
    assert_allclose(out, expected, rtol=2e-6, atol=absolute)


PLAIN = {
    **{"abs": np.abs, "neg": np.negative, "sign": np.sign, "floor": np.floor, "ceil": np.ceil},
    **{"round": np.rint, "log": np.log, "reciprocal": np.reciprocal, "sqrt": np.sqrt},
    **{"pow": np.power, "mod": np.mod, "fmod": np.fmod, "equal": np.equal, "less": np.less},
    **{"less_or_equal": np.less_equal, "greater": np.greater, "greater_or_equal": np.greater_equal},
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", BINARY | PLAIN)
def test_arithmetic_follows_ieee_on_special_values(run, op, dtype):
    values, function = np.append(SPECIAL, [0.5, 2.5, -1.5]).astype(dtype), (BINARY | PLAIN)[op]
    operands = np.meshgrid(values, values)[: getattr(function, "nin", 2)]
    with np.errstate(all="ignore"):
        expected = function(*operands)
    out = run("arithmetic", *operands, function=op)
    assert out.dtype == expected.dtype
    assert_allclose(out, expected, rtol=3e-7 if op in ("log", "pow") else 0)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_never_traps(run, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = sorted({low, low + 1, max(low, -7), max(low, -1), 0, 1, 2, 5, high - 1, high})

    def quotient(a, b):
        return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    exact = {
        **{
            "add": int.__add__,
            "sub": int.__sub__,
            "mul": int.__mul__,
            "max": max,
            "min": min,
            "div": quotient,
        },
        "mod": lambda a, b: b and a % b,
        "fmod": lambda a, b: b and a - quotient(a, b) * b,
        "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (-b % 2) if abs(a) == 1 else 0,
    }
    column = np.array(values, dtype)[:, None]
    for op, function in exact.items():
        expected = [[(function(a, b) - low) % (high - low + 1) + low for b in values] for a in values]
        assert run("arithmetic", column, column.T, function=op).tolist() == expected, op
    assert_array_equal(run("arithmetic", column, column.T, function="less"), column < column.T)


def test_every_cast(run, rng):
    for source, target in itertools.product([bool, *INTEGERS, np.float16, np.float32, np.float64], repeat=2):
        x = scattered(rng, (3, 700), source)
        x = np.abs(x) if x.dtype.kind == "f" and np.dtype(target).kind == "u" else x
        out = run("cast", x, to=np.dtype(target))
        assert out.dtype == target
        # As in ONNX Runtime, the way to float16 leads through float32.
        assert_array_equal(out, (x.astype(np.float32) if target is np.float16 else x).astype(target))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_arithmetic_takes_any_strides(run, rng, shape):
    for op, function in BINARY.items():
        a, b = (scattered(rng, shape) for _ in range(2))
        out = run("arithmetic", a, b, function=op, activation=Activation("clamp", -20.0, 30.0))
        assert_array_equal(out, np.clip(function(a, b), -20, 30))
    condition, a, b = scattered(rng, shape, bool), *(scattered(rng, shape, np.int32) for _ in range(2))
    assert_array_equal(run("where", condition, a, b), np.where(condition, a, b))
    if len(shape) > 1:
        a, b, c = (scattered(rng, shape) for _ in range(3))
        exact = a.astype(np.float64) * b + c
        out = run("affine", a, b, c, activation=Activation("leaky_relu", 0.5))
        assert_allclose(out, np.maximum(exact, exact / 2), atol=3e-4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.int32, np.int64])
def test_copy_takes_any_strides_and_type(run, rng, shape, dtype):
    for _ in range(3):
        x = scattered(rng, shape, dtype)
        assert_array_equal(run("transpose", x), x.T)


def test_quantize_rounds_half_to_even_and_saturates(run):
    x, one = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300] * 7, np.float32), np.int8(1)
    for scale in (np.float32(1), np.ones(42, np.float32)):
        out = run("quantize", x, scale, one, axis=0, to=one.dtype)
        assert out.tolist() == [1, 3, 3, 1, -1, 127] * 7
        assert run("dequantize", out, scale / 2, one, axis=0).tolist() == [0, 1, 1, 0, -1, 63] * 7


def encodings(arrays, *parameters):
    names, types = ("a", "b", "result"), [np.dtype(getattr(x, "dtype", x)) for x in arrays]
    return {name: Encoding(dtype, *pair) for name, dtype, pair in zip(names, types, parameters, strict=True)}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_eight_bit_operators_are_exact(run, rng, shape):
    for op, dtype, zero_point in (("add", "uint8", 100), ("mul", "int8", -7)):
        a, b = scattered(rng, shape, np.uint8), scattered(rng, shape, np.int8)
        types = encodings((a, b, dtype), (0.3, 50), (0.7, -3), (0.2, zero_point))
        out = run(
            "quantized_arithmetic", a, b, function=op, activation=Activation("clamp", -9.0, 99.0), **types
        )
        real = BINARY[op]((a - np.float32(50)) * np.float32(0.3), (b + np.float32(3)) * np.float32(0.7))
        rounded = np.rint(np.clip(real, -9, 99).astype(np.float32) / np.float32(0.2)) + zero_point
        assert_array_equal(out, np.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max))
        table = rng.permutation(256).astype(dtype)
        assert_array_equal(run("look_up", b, table=table), table[b.view(np.uint8)])


@pytest.mark.parametrize("activation", [NONE, ("clamp", 0.0, math.inf), ("clamp", -7.3, 11.1)], ids=str)
@pytest.mark.parametrize("scales", [(0.5, 0.25, 0.5), (0.3, 0.7, 0.41)], ids=["ties", "any"])
def test_quantized_sum_of_every_pair_of_bytes(run, scales, activation):
    grids = np.meshgrid(np.arange(256), np.arange(256))
    sa, sb, scale = np.float32(scales)
    for types in itertools.product(["int8", "uint8"], repeat=3):
        a, b = (grid.astype(dtype) for grid, dtype in zip(grids, types, strict=False))
        parameters = encodings(types, *zip(scales, (50, 3, 101), strict=True))
        out = run(
            "quantized_arithmetic", a, b, function="add", activation=Activation(*activation), **parameters
        )
        real = (a.astype(np.float32) - 50) * sa + (b.astype(np.float32) - 3) * sb
        real = real if activation is NONE else np.clip(real, *activation[1:])
        limits = np.iinfo(out.dtype)
        assert_array_equal(out, np.clip(np.rint(real / scale) + 101, limits.min, limits.max))


def test_a_program_keeps_its_constants_alive():
    program = bind([step("arithmetic", np.full(100_000, 5.0), np.full(100_000, 2.0), function="add")])
    gc.collect()
    others = [np.zeros(100_000) + 1 for _ in range(4)]
    assert (program.run(())[0] == 7).all() and len(others) == 4
