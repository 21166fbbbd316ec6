"""Fourier transforms, windows, the mel scale, and the functions that speech models lean on."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import uif_native as uif

from .support import assert_agrees, assert_close, assert_written_agrees, model, normal, unary_model


def as_complex(x):
    return x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_pairs(z, dtype=np.float32):
    return np.stack([z.real, z.imag][: 1 + np.iscomplexobj(z)], -1).astype(dtype)


@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("float", "f4", 1e-6), ("double", "f8", 1e-14)])
@pytest.mark.parametrize("inverse", [0, 1])
def test_every_length(name, dtype, tolerance, inverse):
    transform = uif.load(model(f"({name}[] x) => ({name}[] y)", f"y = DFT<inverse={inverse}>(x)", 20))
    for length in *range(1, 34), 400, 441, 512, 1021, 2048:
        for shape in (length, 2), (19, length, 1):
            x = normal(*shape).astype(dtype)
            expected = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x))
            assert_close(transform(x), as_pairs(expected, dtype), tolerance)


@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize("length", [None, 1, 4, 7, 20])
@pytest.mark.parametrize(
    ("inverse", "onesided", "parts", "function"),
    [(0, 0, 2, np.fft.fft), (1, 0, 2, np.fft.ifft), (0, 1, 1, np.fft.rfft), (1, 1, 2, np.fft.irfft)],
)
def test_axes_lengths_and_halves(axis, length, inverse, onesided, parts, function):
    x, options = normal(5, 6, 9, parts), f"inverse={inverse}, onesided={onesided}"
    expected = as_pairs(function(as_complex(x), length, axis % x.ndim))
    signature, n = f"(float{list(x.shape)} x) => (float[] y)", "n" if length else '""'
    for opset, node in (17, f"DFT<axis={axis}, {options}>(x, {n})"), (20, f"DFT<{options}>(x, {n}, axis)"):
        loaded = uif.load(model(signature, f"y = {node}", opset, n=length or 0, axis=axis))
        assert_close(loaded(x), expected, 1e-6)
        assert tuple(loaded.outputs[0].shape) == expected.shape


@pytest.mark.parametrize("opset", [17, 20])
def test_the_default_axis_follows_the_opset(opset):
    source, feeds = unary_model("y = DFT(x)", opset), {"x": normal(2, 4, 8, 1)}
    assert_agrees(source, feeds, 1e-5)
    assert_written_agrees(source, feeds)


@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (512, 600), (22, 7), (1, 1)])
@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_short_time_transforms(length, step, parts, onesided):
    x, window = normal(2, 3300, parts), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    for inputs, factors in ("window", window), ("window, length", window), ('"", length', 1):
        body = f"y = STFT<onesided={onesided}>(x, step, {inputs})"
        transform = uif.load(unary_model(body, step=step, window=window, length=length))
        expected = np.fft.fft(frames * factors)[..., : length // 2 + 1 if onesided else length]
        assert_close(transform(x), as_pairs(expected), 1e-6)


def test_a_frame_depends_only_on_its_own_samples():
    source, x = unary_model('y = STFT(x, n, "", n)', n=60), normal(1, 60 * 500, 1)
    x[0, 70] = np.nan
    spectra = uif.load(source, threads=3)(x)[0]
    assert np.isnan(spectra).any((1, 2)).nonzero()[0].tolist() == [1]
    np.testing.assert_array_equal(uif.load(source, threads=1)(x[:, 120:180, 0])[0, 0], spectra[2])


def test_only_silence_has_no_phase():
    """A steady signal cancels exactly in most bins, where an exported atan2 would divide 0 by 0."""
    transform = uif.load(unary_model('y = STFT(x, n, "", n)', n=20))
    steady, silent = transform(np.float32([[0.5] * 20 + [0] * 20]))[0]
    assert steady.all() and steady[0, 1] > 0 and not silent.any()
    np.testing.assert_allclose(as_complex(steady), [10] + [0] * 10, atol=1e-6)


@pytest.mark.parametrize(
    ("node", "shape", "message"),
    [
        ("DFT(x)", (4, 3), "real value or a complex pair"),
        ("DFT(x, zero)", (4, 1), "at least 1, not 0"),
        ("DFT(x, huge)", (4, 1), "GB"),
        ('DFT(x, "", one)', (4, 1), "name one before it"),
        ("DFT<onesided=1>(x)", (4, 2), "needs real input"),
        ("STFT(x, zero, window)", (1, 9, 1), "frame_step must be at least 1"),
        ("STFT(x, one, window)", (1, 3, 1), "a frame of 4 samples"),
        ("STFT(x, one, window, one)", (1, 9, 1), r"a window of shape \[4\]"),
        ("STFT(x, one, window)", (1, 9, 2), "onesided=0"),
        ("HannWindow(huge)", (1,), "GB"),
        ("MelWeightMatrix(one, one, one, low, high)", (1,), "half of the rate"),
    ],
)
def test_faults(node, shape, message):
    source = unary_model(f"y = {node}", 20, zero=0, one=1, huge=2**50, window=(4,), low=0.0, high=9.0)
    with pytest.raises(ValueError, match=message):
        uif.load(source)(normal(*shape))


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize(("code", "result"), [(1, "float"), (11, "double")])
def test_windows(name, periodic, code, result):
    body = f"y = {name}Window<periodic={periodic}, output_datatype={code}>(n)"
    for size in 2, 9, 400:
        assert_agrees(model(f"(int64 n) => ({result}[] y)", body), {"n": np.array(size + 1)}, 1e-6)


@pytest.mark.parametrize(("bands", "length", "rate"), [(80, 400, 16000), (128, 2048, 44100), (8, 17, 16000)])
def test_mel_weights(bands, length, rate):
    body = "y = MelWeightMatrix(bands, length, rate, low, high)"
    source = model("(int64 bands) => (float[] y)", body, length=length, rate=rate, low=20.0, high=7600.0)
    feeds = {"bands": np.array(bands)}
    assert_close(uif.load(source)(**feeds), ReferenceEvaluator(source).run(None, feeds)[0], 1e-6)


@pytest.mark.parametrize(("op", "function"), [("Sin", np.sin), ("Cos", np.cos), ("Log", np.log)])
def test_functions_hold_for_every_argument(op, function):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    edges = [0, -0.0, 1, np.inf, -np.inf, np.nan, 1e-45, 3.4e38]
    near = [np.arange(20_000) * np.pi / 2, rng.uniform(-3e4, 3e4, 50_000), rng.uniform(0.5, 2, 50_000)]
    x = np.concatenate([anything, np.float32(edges), *map(np.float32, near)])
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
    actual = uif.load(unary_model(f"y = {op}(x)"))(x)
    np.testing.assert_allclose(actual, expected, rtol=3e-7, atol=1e-12 if op != "Log" else 0)
    assert (np.signbit(actual) == np.signbit(expected))[x == 0].all()
