"""What every layer does besides computing: ownership, plans, pickling and reuse."""

import copy
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import uif_native as uif

from .memory import window
from .reference import FLOATS, assert_close, assert_requantized, convolve, sample, wide


def layers(rng):
    """Pairs of a layer and an input."""
    image, bias = sample(rng, (2, 9, 10, 6)), sample(rng, 18)
    for dtype in FLOATS:
        yield uif.Linear(sample(rng, (18, 6), dtype), bias, activation=uif.LeakyReLU(0.3)), image
    yield uif.Linear(sample(rng, (18, 6), np.uint8), np.arange(18)), sample(rng, (3, 6), np.int8)
    yield (
        uif.Conv1d(sample(rng, (18, 1, 4)), bias, 2, "same_lower", 2, 6, activation="gelu"),
        image[0].swapaxes(1, 2),
    )
    weight = sample(rng, (3, 3, 6, 18))
    options = {"layout": "NHWC", "weight_layout": "HWIO"}
    yield uif.Conv2d(weight, bias, padding=[(0, 1), (2, 0)], algorithm="winograd", **options), image
    quantized = uif.quantize(weight, dtype="uint8", axis=3)
    yield uif.Conv2d(quantized, bias, requantize=(0.2, 3, "int8"), **options), uif.quantize(image)
    yield uif.Conv3d(sample(rng, (5, 2, 2, 3, 2)), activation=uif.Clamp(-1, 1)), image
    transposed = uif.quantize(sample(rng, (6, 9, 3, 2)), axis=1)
    yield uif.ConvTranspose2d(transposed, bias, 2, 1, 1, 2, layout="NHWC"), image


def bits(result):
    return getattr(result, "values", result).tobytes()


def test_layers_survive_pickling_and_copying(rng, variant):
    for layer, x in layers(rng):
        unused = pickle.dumps(layer)
        expected = bits(layer(x))
        assert pickle.dumps(layer) == unused
        assert b"_layers" not in unused
        for twin in (pickle.loads(unused), copy.copy(layer), copy.deepcopy(layer)):
            assert (type(twin), repr(twin), bits(twin(x))) == (type(layer), repr(layer), expected)


def test_a_layer_follows_the_variant_in_use(rng):
    for layer, x in layers(rng):
        stored = pickle.dumps(layer)
        for name in uif.variants() * 2:
            with uif.use_variant(name):
                assert bits(layer(x)) == bits(pickle.loads(stored)(x))
                assert pickle.dumps(layer) == stored


def test_format_1_stays_readable():
    def restored(cls, **state):
        instance = cls.__new__(cls)
        instance.__setstate__({"format": 1, **state})
        return instance

    weight = restored(uif.Quantized, values=np.int8([[[3, 21]]]), scale=0.5, zero_point=1, axis=None)
    shared = {"bias": np.float32([1]), "activation": uif.Clamp(0, 40), "requantize": None, "device": "cpu"}
    options = {"stride": (1,), "padding": ((0, 1),), "dilation": (1,), "groups": 1, "algorithm": "auto"}
    layer = restored(uif.Conv1d, weight=weight, **shared, **options, layout="NCW", weight_layout="OIW")
    assert layer(np.float32([[1, 2, 4]])).tolist() == [[22, 40, 5]]
    assert restored(uif.Linear, weight=np.float32([[2, 3]]), **shared)(np.float32([1, 10])).tolist() == [33]
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        restored(uif.Linear, format=2)


def test_a_layer_keeps_its_own_weights_and_no_python_copy(rng):
    x, weight, bias = sample(rng, (2, 500)), sample(rng, (400, 500)), sample(rng, 400)
    expected, references = wide(x) @ wide(weight).T + bias, sys.getrefcount(weight)
    make = uif.Linear
    tracemalloc.start()
    layer = make(weight, bias)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < weight.nbytes / 10
    assert sys.getrefcount(weight) == references
    weight[...] = bias[...] = np.nan
    assert_close(layer(x), expected)
    assert_close(pickle.loads(pickle.dumps(layer))(x), expected)


@pytest.mark.parametrize(
    ("weight_shape", "options", "algorithm"),
    [
        ((64, 64, 1, 1), {}, "pointwise"),
        ((64, 64, 3, 3), {}, "winograd"),
        ((64, 64, 3, 3), {"algorithm": "direct"}, "indirect"),
        ((64, 64, 3, 3), {"dilation": 2}, "winograd"),
        ((64, 64, 3, 3), {"dilation": 2, "stride": 2}, "indirect"),
        ((64, 3, 7, 7), {"stride": 2, "algorithm": "direct"}, "few_channels"),
        ((64, 1, 3, 3), {"groups": 64}, "depthwise"),
    ],
)
def test_plans(variant, weight_shape, options, algorithm):
    layer = uif.Conv2d(np.ones(weight_shape, np.float32), padding="same", layout="NHWC", **options)
    shape, size = (1, 56, 56, weight_shape[1] * options.get("groups", 1)), 56 // options.get("stride", 1)
    plan = layer.plan(shape)
    assert (plan.algorithm, plan.variant, plan.output_shape) == (algorithm, variant, (1, size, size, 64))
    assert plan == layer.plan(list(shape))
    assert plan.reason
    assert all(part in str(plan) for part in (algorithm, plan.reason, variant, str(shape)))


def test_measure_settles_on_one_algorithm(rng):
    x, weight = sample(rng, (1, 16, 20, 20)), sample(rng, (16, 16, 3, 3))
    layer, out = uif.Conv2d(weight, padding=1, algorithm="measure"), x.copy()
    layer(x, residual=out, out=out)  # Trial runs must not add to the residual again and again.
    assert_close(out, convolve(x, weight, padding=1) + x, tolerance=2e-5)
    assert len({layer(x).tobytes() for _ in range(5)}) == 1


def test_a_warm_layer_reads_its_buffers_afresh_and_fills_a_slice_in_place(rng, variant):
    features, weight = sample(rng, (1, 30, 30, 48)), sample(rng, (16, 32, 3, 3))
    x, out = features[..., :32], features[..., 32:]
    layer = uif.Conv2d(weight, padding=1, layout="NHWC", activation="relu")
    layer(x)
    for _ in range(2):
        features[...] = sample(rng, features.shape)
        expected = convolve(x.transpose(0, 3, 1, 2), weight, padding=1).transpose(0, 2, 3, 1) + out
        tracemalloc.start()
        layer(x, residual=out, out=out)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < out.nbytes / 4
        assert_close(out, np.maximum(expected, 0), tolerance=2e-5)


def test_a_quantized_residual_may_be_the_result(rng, variant):
    x = uif.Quantized(window(sample(rng, (5, 9), np.uint8)), 0.02, 100)
    weight = uif.Quantized(sample(rng, (7, 9), np.int8), 0.01, 3)
    out = uif.Quantized(sample(rng, (5, 7), np.int8), 0.1, -5)
    expected = wide(x) @ wide(weight).T + wide(out)
    uif.Linear(weight)(x, residual=out, out=out)
    assert_requantized(out, expected, (0.1, -5, "int8"))
