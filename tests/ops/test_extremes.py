"""Valid calls at the edges of the promises: infinite weights, odd addresses, and lopsided shapes."""

import numpy as np
import pytest

import uif_native as uif

from .memory import at_offset
from .reference import assert_close, convolve, convolve_transposed, sample
from .test_process import on_linux, run_measuring


def test_transposed_convolution_invents_no_nan(variant):
    x, weight = np.float32([[[1, 2]]]), np.float32([[[np.inf, 1]]])
    assert uif.conv_transpose1d(x, weight).ravel().tolist() == [np.inf, np.inf, 2]


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (2, 3, 1), (3, 2, 4)])
def test_an_infinite_transposed_weight_reaches_only_its_outputs(rng, variant, stride, dilation, groups):
    x, weight = np.abs(sample(rng, (2, 4, 2, 5))) + 1, sample(rng, (4, 3, 4, 3))
    weight[1, 2, 3, 0] = np.inf
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": 1}
    with np.errstate(invalid="ignore"):
        expected = convolve_transposed(x, weight, **options)
    result = uif.conv_transpose2d(x, weight, **options)
    assert np.isinf(expected).any() and np.array_equal(np.isinf(result), np.isinf(expected))
    assert_close(result[np.isfinite(expected)], expected[np.isfinite(expected)])


def test_misaligned_views_give_the_same_bits(rng, variant):
    a, weight = sample(rng, (1, 64)), sample(rng, (8, 64))
    assert uif.matmul(a, at_offset(weight, 1).T).tobytes() == uif.matmul(a, weight.T).tobytes()

    image, filters, bias = sample(rng, (1, 12, 12, 8)), sample(rng, (8, 8, 1, 1)), sample(rng, 8)

    def result(offset):
        x, out = (at_offset(image, offset).transpose(0, 3, 1, 2) for _ in range(2))
        return uif.conv2d(x, filters, bias, out=out).tobytes()

    assert result(1) == result(0)


def test_requantized_results_are_the_same_on_every_variant():
    # The exact result is a tie, which a fused multiply-add would break the other way.
    x, weight = uif.Quantized(np.uint8([[3]]), 0.02, 128), uif.Quantized(np.int8([[-4]]), 0.01)
    layer = uif.Linear(weight, np.float32([0.05]), requantize=(0.1, 0, "int8"))
    results = set()
    for name in uif.variants():
        with uif.use_variant(name):
            results.add(layer(x).values.item())
    assert results in ({1}, {2})


@pytest.mark.parametrize(("channels", "filters"), [(3, 16), (64, 2), (40, 100)])
def test_channels_first_pointwise(rng, variant, threads, channels, filters):
    x, weight = sample(rng, (2, channels, 37, 41)), sample(rng, (filters, channels, 1, 1))
    bias, residual = sample(rng, filters), sample(rng, (2, filters, 37, 41))
    expected = np.maximum(convolve(x, weight) + bias[:, None, None] + residual, 0)
    assert_close(uif.conv2d(x, weight, bias, activation="relu", residual=residual, out=residual), expected)


@on_linux
@pytest.mark.parametrize(
    ("arrays", "call"),
    [
        ("(1, 16, 700), (65536, 8, 1), (1, 65536, 700)", "uif.conv1d(a, b, groups=2, out=out)"),
        ("(1, 1), (1, 20_000_000), (1, 20_000_000)", "uif.gemm(a, b, alpha=2, out=out)"),
        ("(1, 8, 10_400), (16, 8, 10_001), (1, 16, 400)", "uif.conv1d(a, b, algorithm='winograd', out=out)"),
    ],
    ids=["wide groups", "wide product", "long kernel"],
)
def test_lopsided_shapes_take_little_scratch(arrays, call):
    run_measuring(f"""
        uif.set_num_threads(1)
        a, b, out = (np.ones(shape, np.float32) for shape in ({arrays}))
        uif.gemm, uif.conv1d
        before = megabytes("VmRSS")
        {call}
        assert np.allclose(out.flat[[0, -1]], 2 if a.ndim == 2 else b[0].size, 1e-3)
        assert megabytes("VmHWM") - before < 32, megabytes("VmHWM") - before
    """)
