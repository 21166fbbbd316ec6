"""A program written for release 50d3e85, which passes every argument of `uif_native` by its name."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import uif_native as uif

from .samples import REQUANTIZE, integers, numbers


def assert_requantized(result, out, expected):
    assert isinstance(result, uif.Quantized) and np.shares_memory(result.values, out)
    assert_array_equal(out, np.clip(np.rint(expected / REQUANTIZE[0]) + REQUANTIZE[1], 0, 255))


def test_products():
    a, b, c, bias, out = numbers(3, 6), numbers(6, 4), numbers(3, 4), numbers(4), np.empty((3, 4), np.uint8)
    common = {"out": out, "requantize": REQUANTIZE}
    result = uif.matmul(a=a, b=b, bias=bias, activation="relu", device="cpu", **common)
    assert_requantized(result, out, np.maximum(a @ b + bias, 0))
    result = uif.gemm(a=a, b=b, c=c, alpha=0.5, beta=2, device="cpu", **common)
    assert_requantized(result, out, 0.5 * a @ b + 2 * c)
    layer = uif.Linear(weight=b.T, bias=bias, activation="relu", requantize=(1, 0, "int8"), device="cpu")
    assert_requantized(layer(x=a, residual=c, **common), out, np.maximum(a @ b + bias + c, 0))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", ["W", "HW", "DHW"])
def test_convolutions(axes, transposed):
    rank = len(axes)
    name = f"conv{'_transpose' * transposed}{rank}d"
    x, weight = numbers(1, 4, *[5] * rank), numbers(4, 2, *[2] * rank)
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    options |= {"output_padding": 1} if transposed else {}
    sums = getattr(torch.nn.functional, name)(*map(torch.tensor, (x, weight, numbers(4))), **options)
    sums, x = np.moveaxis(sums.numpy(), 1, -1), np.moveaxis(x, 1, -1)
    residual, out = numbers(*sums.shape), np.empty(sums.shape, np.uint8)
    expected = np.maximum(sums + residual, 0)
    options |= {
        "weight": np.moveaxis(weight, (0, 1), (-2, -1)),
        "bias": numbers(4),
        "layout": f"N{axes}C",
        "weight_layout": axes + ("IO" if transposed else "OI"),
        "activation": "relu",
        "algorithm": "direct",
        "requantize": REQUANTIZE,
        "device": "cpu",
    }
    assert_requantized(getattr(uif, name)(x=x, residual=residual, out=out, **options), out, expected)

    layer, out = getattr(uif, f"Conv{'Transpose' * transposed}{rank}d")(**options), np.zeros_like(out)
    assert_requantized(layer(x=x, residual=residual, out=out, requantize=None), out, expected)
    plan = layer.plan(shape=x.shape, dtype="float32")
    assert isinstance(plan, uif.Plan)
    assert (plan.input_shape, plan.output_shape, plan.variant) == (x.shape, out.shape, uif.variant())
    assert all(text in str(plan) for text in (plan.algorithm, plan.detail, plan.reason))
    assert all(cycles > 0 for _, cycles in plan.candidates)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd", "measure"])
@pytest.mark.parametrize(
    ("padding", "cells"),
    [("valid", (0, 0, 0, 0)), ("same", (0, 1, 1, 1)), ("same_lower", (1, 0, 1, 1)), ((1, 2), (2, 2, 1, 1))],
)
def test_algorithms_and_paddings(algorithm, padding, cells):
    x, weight = numbers(1, 3, 6, 7), numbers(4, 3, 3, 2)
    functional = torch.nn.functional
    expected = functional.conv2d(functional.pad(torch.tensor(x), cells), torch.tensor(weight))
    assert_allclose(uif.conv2d(x, weight, padding=padding, algorithm=algorithm), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        *(
            (name, getattr(torch.nn.functional, name))
            for name in ("relu", "relu6", "sigmoid", "tanh", "silu", "hardsigmoid", "hardswish", "gelu")
        ),
        ("gelu_tanh", torch.nn.GELU("tanh")),
        (uif.Clamp(min=-1, max=2), torch.nn.Hardtanh(-1, 2)),
        (uif.LeakyReLU(negative_slope=0.3), torch.nn.LeakyReLU(0.3)),
        (uif.HardSigmoid(alpha=0.2, beta=0.4), lambda x: (0.2 * x + 0.4).clamp(0, 1)),
    ],
)
def test_activations(activation, function):
    x = numbers(15, 4) * 8
    result = uif.matmul(x, np.eye(4, dtype=np.float32), activation=activation)
    assert_allclose(result, function(torch.tensor(x)), atol=1e-5)


def test_quantizing_and_padding():
    x, scale, zero_point = numbers(2, 3), [1 / 32, 1 / 64], [100, 120]
    made = uif.quantize(x=x, scale=scale, zero_point=zero_point, dtype="uint8", axis=0)
    assert_array_equal(made.values, integers(2, 3) * np.array([[1], [2]]) + [[100], [120]])
    again = uif.Quantized(values=made.values, scale=made.scale, zero_point=made.zero_point, axis=made.axis)
    assert again.shape == (2, 3)
    assert_array_equal(again.dequantize(), x)
    assert_array_equal(uif.pad(x=x, pad_width=(1, 2), value=5), np.pad(x, (1, 2), constant_values=5))


def test_variants_and_threads(set_threads):
    assert uif.__version__[0].isdigit()
    with uif.use_variant(name=uif.variants()[0]):
        assert uif.variant() == "baseline"
    set_threads(n=3)
    assert uif.get_num_threads() == 3


def test_devices():
    """tests/gpu uses a `DeviceArray`'s members, on an emulated GPU."""
    x = numbers(3, 3)
    assert uif.devices()[0] == "cpu"
    assert not isinstance(x, uif.DeviceArray)
    assert_array_equal(uif.matmul(x, x, device="auto"), x @ x)
    with pytest.raises(uif.DeviceError):
        uif.to_device(x=x, device=f"hip:{len(uif.devices()) + 99}")
