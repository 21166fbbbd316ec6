"""Every kernel of every family, through the public functions.

The data are small integers wherever they can be, so that the result must equal the reference exactly.
"""

import mmap

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import uif_native as uif
from uif_native._backends import select
from uif_native._backends.gpu import launch
from uif_native._backends.gpu.device import Memory
from uif_native._backends.hip import device as hip_device

FLOATS = [np.dtype("float32"), np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
each_type = pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("int8")], ids=str)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def draw(random, shape, dtype):
    if np.dtype(dtype).itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.integers(-8, 9, shape).astype(dtype)


def wide(x):
    return x.astype("float64")


def result_type(dtype):
    return np.dtype("int32") if dtype.itemsize == 1 else dtype


def assert_exact(result, expected, dtype):
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    assert_array_equal(wide(result), wide(expected.astype(dtype)))


def reference(x, weight, *, transposed=False, **options):
    function = getattr(functional, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    return function(torch.from_numpy(wide(x)), torch.from_numpy(wide(weight)), **options).numpy()


def convolve(x, weight, device, *, channels_last, residual=None, transposed=False, **options):
    """Takes and gives channels-first arrays, whichever layout it runs in."""
    function = getattr(uif, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    if not channels_last:
        return function(x, weight, residual=residual, device=device, **options)
    x, residual = (None if a is None else np.moveaxis(a, 1, -1).copy() for a in (x, residual))
    layout = f"N{'DHW'[5 - x.ndim :]}C"
    return np.moveaxis(function(x, weight, residual=residual, layout=layout, device=device, **options), -1, 1)


@each_type
def test_products(device, dtype, random):
    """Both tile sizes, ragged on every side, with each operand read along each axis and along neither."""
    layouts = (
        lambda x: uif.to_device(x, device),
        lambda x: uif.to_device(x.T, device).T,
        lambda x: uif.to_device(x[::-1, ::-1], device)[::-1, ::-1],
    )
    cases = [
        (1, 1, 1, 0, 0),
        (65, 71, 17, 1, 2),
        (15, 133, 66, 2, 0),
        (97, 67, 113, 0, 1),
        (70, 9, 127, 1, 0),
    ]
    for rows, depth, columns, a_layout, b_layout in cases:
        a, b = draw(random, (rows, depth), dtype), draw(random, (depth, columns), dtype)
        result = uif.matmul(layouts[a_layout](a), layouts[b_layout](b), device=device)
        assert_exact(result.numpy(), wide(a) @ wide(b), result_type(dtype))


# (input shape, filters, kernel, options, channels-last)
CONVOLUTIONS = [
    ((2, 20, 6, 7), 70, (2, 2), {"padding": 1}, True),
    ((1, 3, 20, 19), 66, (3, 2), {"stride": 2, "padding": (1, 0)}, False),
    ((1, 34, 3, 4, 5), 6, (2, 1, 2), {"groups": 2, "dilation": (1, 1, 2), "padding": (1, 0, 1)}, True),
    ((2, 6, 37), 9, (5,), {"groups": 3, "stride": 3, "padding": 4}, False),
    ((1, 67, 5, 14), 67, (3, 3), {"groups": 67, "padding": 1}, True),
    ((2, 5, 3, 6, 9), 10, (2, 3, 2), {"groups": 5, "stride": (1, 1, 2), "padding": 1}, False),
    ((1, 2, 80), 2, (70,), {"groups": 2}, True),
]


@each_type
def test_convolutions(device, dtype, random):
    for shape, filters, kernel, options, channels_last in CONVOLUTIONS:
        x = draw(random, shape, dtype)
        weight = draw(random, (filters, shape[1] // options.get("groups", 1), *kernel), dtype)
        sums = reference(x, weight, **options)
        bias, residual = (draw(random, size, result_type(dtype)) for size in (filters, sums.shape))
        expected = np.maximum(sums + wide(bias).reshape(-1, *[1] * len(kernel)) + wide(residual), 0)
        result = convolve(
            x,
            weight,
            device,
            bias=bias,
            residual=residual,
            activation="relu",
            channels_last=channels_last,
            **options,
        )
        assert_exact(result, expected, result_type(dtype))


def test_every_kernel_is_reached(double, gpu, random):
    """The two tests above would otherwise go on passing if the rule for tile sizes changed."""
    uif.devices()
    names = ["gemm_int8_64", "gemm_int8_128", "conv_int8_64", "conv_int8_128", "depthwise_int8"]
    before = [double.count(name) for name in names]
    test_products(gpu, np.dtype("int8"), random)
    test_convolutions(gpu, np.dtype("int8"), random)
    assert all(double.count(name) > count for name, count in zip(names, before, strict=True))


def test_8_bit_extremes_in_every_pairing(device):
    ends = [np.int8(-128), np.int8(127), np.uint8(255)]
    for p in ends:
        for q in ends:
            result = uif.matmul(np.full((2, 200), p), np.full((200, 2), q), device=device)
            assert (result == 200 * int(p) * int(q)).all()


@pytest.mark.parametrize(("x_type", "weight_type"), [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("case", CONVOLUTIONS[:6], ids=lambda case: "x".join(map(str, case[0])))
def test_quantized_convolutions(gpu, random, x_type, weight_type, case):
    shape, filters, kernel, options, channels_last = case
    x = uif.Quantized(draw(random, shape, x_type), 0.25, 77)
    values = draw(random, (filters, shape[1] // options.get("groups", 1), *kernel), weight_type)
    scales, zeros = 0.5 ** random.integers(1, 4, filters), draw(random, filters, weight_type)
    column = (-1, *[1] * (len(shape) - 1))
    real = reference(
        (wide(x.values) - 77) / 4, (wide(values) - zeros.reshape(column)) * scales.reshape(column), **options
    )

    if channels_last:
        x, real = uif.Quantized(np.moveaxis(x.values, 1, -1).copy(), 0.25, 77), np.moveaxis(real, 1, -1)
        options = {**options, "layout": f"N{'DHW'[5 - len(shape) :]}C"}
    layer = getattr(uif, f"Conv{len(kernel)}d")(
        uif.Quantized(values, scales, zeros, axis=0), device=gpu, **options
    )
    assert_exact(layer(x), real, np.dtype("float32"))
    expected = np.clip(np.rint(real / 8) + 5, np.iinfo(x_type).min, np.iinfo(x_type).max)
    assert_exact(layer(x, requantize=(8.0, 5, x_type)).values, expected, np.dtype(x_type))


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions(gpu, seed):
    random = np.random.default_rng(seed)
    rank, groups, inputs, outputs = (int(size) for size in random.integers(1, 4, 4))
    stride, dilation, kernel = (tuple(random.integers(1, 6 - rank, rank).tolist()) for _ in range(3))
    x = draw(random, (2, groups * inputs, *random.integers(3, 5, rank)), "float32")
    weight = draw(random, (groups * inputs, outputs, *kernel), "float32")
    options = {
        "stride": stride,
        "dilation": dilation,
        "groups": groups,
        "padding": seed % 2,
        "transposed": True,
    }
    options["output_padding"] = tuple(int(random.integers(step)) for step in stride)
    sums = reference(x, weight, **options)
    bias, residual = draw(random, groups * outputs, "float32"), draw(random, sums.shape, "float32")
    result = convolve(x, weight, gpu, bias=bias, residual=residual, channels_last=seed % 3 == 0, **options)
    assert_exact(result, sums + bias.reshape(-1, *[1] * rank) + residual, x.dtype)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((2, 3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((3, 2, 4, 5), (5, 6)),
        ((3, 1, 5), (3, 5, 2)),
        ((2, 1, 2, 1, 3, 5), (3, 1, 2, 5, 4)),
        ((3, 0), (0, 4)),
        ((0, 5), (5, 4)),
    ],
)
def test_batches_vectors_and_empty_products(gpu, random, monkeypatch, a_shape, b_shape):
    monkeypatch.setattr(hip_device, "GROUPS_PER_LAUNCH", 2)
    a, b = draw(random, a_shape, "float32"), draw(random, b_shape, "float16")
    expected = np.asarray(wide(a) @ wide(b))
    c = draw(random, expected.shape[1:], "float32")
    result = uif.gemm(uif.to_device(a, gpu), uif.to_device(b, gpu), c, alpha=0.5, beta=-2, device=gpu)
    assert_exact(result.numpy(), 0.5 * expected - 2 * c, a.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 37, 70), (7, 16, 3), (5, 3, 9), (65, 20, 5)])
def test_a_transposed_right_hand_factor(gpu, random, dtype, rows, depth, columns):
    a, b = draw(random, (2, rows, depth), dtype), draw(random, (2, columns, depth), dtype).swapaxes(1, 2)
    bias = draw(random, (columns,), dtype)
    assert_exact(uif.matmul(a, b, bias=bias, device=gpu), wide(a) @ wide(b) + wide(bias), a.dtype)


def test_offsets_past_32_bits(double, gpu, random):
    """The double's kernels can read host memory, and this is committed only where it is touched."""
    region = mmap.mmap(-1, 2**32 + 2**20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    host = np.ndarray((9, 20), np.int8, region, strides=(2**29, 1))
    host[...] = draw(random, host.shape, np.int8)
    memory = Memory(host.ctypes.data)
    far = uif.DeviceArray._over(select(gpu).gpu, memory, host.dtype, host.shape, host.strides)
    assert_array_equal(far.numpy(), host)
    assert_array_equal(uif.matmul(far, far.T, device=gpu).numpy(), wide(host) @ wide(host).T)
    assert_array_equal(uif.matmul(far.T, far, device=gpu).numpy(), wide(host).T @ wide(host))
    for channels, view in [(20, lambda x: x.T[None]), (9, lambda x: x[None]), (1, lambda x: x[:, None])]:
        for groups in (1, channels):
            weight = draw(random, (channels, channels // groups, 3), np.int8)
            result = uif.conv1d(view(far), weight, groups=groups, device=gpu)
            assert_array_equal(result.numpy(), reference(view(host), weight, groups=groups))


def test_a_count_too_large_for_a_kernel_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(launch, "COUNT_LIMIT", 100)
    with pytest.raises(ValueError, match="length of each sum is 101"):
        uif.matmul(np.ones(101, "float32"), np.ones(101, "float32"), device=gpu)
    with pytest.raises(ValueError, match="padded length of an input axis is 180"):
        uif.conv1d(np.ones((1, 1, 2), "float32"), np.ones((1, 1, 1), "float32"), None, 120, 60, device=gpu)


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "leaky_relu",
        "sigmoid",
        "silu",
        "hardsigmoid",
        "hardswish",
        "gelu",
        "gelu_tanh",
        "tanh",
    ],
)
def test_activations(gpu, name):
    x = np.array([*np.linspace(-9, 9, 181), 1e-4, -0.09, -200, 200, 1e30, -1e30, np.nan], "float32")
    ours = {"leaky_relu": uif.LeakyReLU(0.01), "hardsigmoid": uif.HardSigmoid(1 / 6, 0.5)}.get(name, name)
    theirs = getattr(functional, name, lambda x: functional.gelu(x, approximate="tanh"))
    result = uif.matmul(x[:, None], np.ones((1, 1), "float32"), activation=ours, device=gpu)
    assert_allclose(result[:, 0], theirs(torch.from_numpy(wide(x))).numpy(), rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sums_are_wide_and_rounded_once(device, dtype, random):
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((9, 300), (300, 9)))
    half_a_step = float(ml_dtypes.finfo(dtype).eps) / 2
    assert_allclose(wide(uif.matmul(a, b, device=device)), wide(a) @ wide(b), rtol=half_a_step, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_infinity_stay_where_they_belong(gpu, dtype, odd, groups):
    x, weight = np.ones((1, 4, 6, 6), dtype), np.ones((4, 4 // groups, 3, 3), dtype)
    x[0, 0, 0, 0] = x[0, 3, 5, 5] = odd
    result = uif.conv2d(x, weight, padding=1, groups=groups, activation="relu", device=gpu)
    assert_exact(result, reference(x, weight, padding=1, groups=groups), dtype)
