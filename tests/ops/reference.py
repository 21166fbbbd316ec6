"""Textbook results in float64 and int64, and the tolerances for comparing with them."""

import itertools
import math

import ml_dtypes
import numpy as np

import uif_native as uif

bfloat16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), bfloat16]
BYTE_PAIRS = list(itertools.product([np.int8, np.uint8], repeat=2))

_erf = np.vectorize(math.erf, otypes=[float])
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "tanh": np.tanh,
    uif.Clamp(-1.5, 0.25): lambda x: np.clip(x, -1.5, 0.25),
    uif.Clamp(max=2): lambda x: np.minimum(x, 2),
    uif.LeakyReLU(0.2): lambda x: np.where(x < 0, 0.2 * x, x),
    uif.LeakyReLU(-1.1): lambda x: np.where(x < 0, -1.1 * x, x),
    uif.HardSigmoid(0.2, 0.4): lambda x: np.clip(0.2 * x + 0.4, 0, 1),
}


def sample(rng, shape, dtype=np.float32):
    """Gaussian floats, or integers over the type's whole range with many at its ends."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    info = np.iinfo(dtype)
    return np.asarray(np.clip(rng.integers(info.min - 40, info.max + 41, shape), info.min, info.max), dtype)


def wide(x):
    """The numbers that an operand stands for, in float64 or int64."""
    if isinstance(x, uif.Quantized):
        shape = [-1 if axis == x.axis else 1 for axis in range(x.values.ndim)]
        return (x.values.astype(np.float64) - np.reshape(x.zero_point, shape)) * np.reshape(x.scale, shape)
    x = np.asarray(x)
    return x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)


def convolve(x, weight, stride=1, padding=0, dilation=1, groups=1):
    """Channels-first, one tap at a time. `padding` is an int, or a pair for each axis."""
    x, weight = wide(x), wide(weight)
    rank = x.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(padding, (rank, 2))])
    size = (np.array(x.shape[2:]) - dilation * (np.array(weight.shape[2:]) - 1) - 1) // stride + 1
    total = 0
    for tap in np.ndindex(weight.shape[2:]):
        starts = np.array(tap) * dilation
        window = x[(..., *map(slice, starts, starts + (size - 1) * stride + 1, stride))]
        inputs = window.reshape(len(x), groups, weight.shape[1], math.prod(size))
        total = total + weight[(..., *tap)].reshape(groups, -1, weight.shape[1]).copy() @ inputs
    return total.reshape(len(x), len(weight), *size)


def convolve_transposed(x, weight, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Each input pixel adds a copy of the kernel to the output."""
    x, weight = wide(x), wide(weight)
    rank = x.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = (np.array(x.shape[2:]) - 1) * stride + 1
    size = reach + dilation * (np.array(weight.shape[2:]) - 1) + output_padding
    total = np.zeros((len(x), weight.shape[1] * groups, *size), np.result_type(x, weight))
    inputs = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    for tap in np.ndindex(weight.shape[2:]):
        starts = np.array(tap) * dilation
        products = weight[(..., *tap)].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2) @ inputs
        total[(..., *map(slice, starts, starts + reach, stride))] += products.reshape(
            len(x), -1, *x.shape[2:]
        )
    before, after = np.broadcast_to(padding, (rank, 2)).T
    return total[(..., *map(slice, before, size - after))]


def per_channel(bias, ndim):
    return wide(bias).reshape(-1, *[1] * (ndim - 2))


def assert_close(actual, expected, dtype=np.float32, tolerance=None, context=""):
    """Within `tolerance` of the largest value, plus one rounding to `dtype`. Integers are exact."""
    dtype = np.dtype(dtype)
    assert isinstance(actual, np.ndarray), context
    assert (actual.dtype, actual.shape) == (dtype, np.shape(expected)), context
    if dtype.kind == "i":
        assert np.array_equal(actual, expected), context
        return
    if tolerance is None:
        tolerance = 1e-14 if dtype == np.float64 else 4e-6
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2 if dtype.itemsize == 2 else 0
    bound = tolerance * max(np.abs(expected).max(initial=0), 1) + rounding * np.abs(expected)
    error = np.abs(actual.astype(np.float64) - expected)
    assert np.all(error <= bound), (
        f"off by {error.max()} at {np.argwhere(~(error <= bound))[:4].tolist()} {context}"
    )


def assert_requantized(actual, expected, requantize, context=""):
    """The nearest integer, or either one where float32 cannot tell which that is."""
    scale, zero_point, dtype = requantize
    assert isinstance(actual, uif.Quantized), context
    assert (actual.scale, actual.zero_point, actual.axis) == (np.float32(scale), zero_point, None)
    assert (actual.values.dtype, actual.shape) == (dtype, expected.shape), context
    steps = np.clip(expected / np.float32(scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert np.abs(actual.values - steps).max(initial=0) <= 0.501, context
