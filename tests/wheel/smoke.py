"""A quick check of an installed wheel: each operation, on each usable variant. Its last line is JSON.

It is also run on emulated CPUs, so it needs only NumPy, and its references are integer sums: NumPy's
floating-point products crash on some of them.
"""

import json
import pickle
from pathlib import Path

import numpy as np

import uif_native as uif

RANDOM = np.random.default_rng(0)


def integers(*shape, low=-4, high=5):
    return RANDOM.integers(low, high, shape)


def convolve(x, weight, groups):
    """Channels-first, with a padding of 1."""
    axes = tuple(range(2, x.ndim))
    padded = np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * len(axes)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], axes)
    summed = ([1, *range(x.ndim, windows.ndim)], [1, *axes])
    parts = [
        np.tensordot(inputs, filters, summed)
        for inputs, filters in zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


def check_products():
    for m, k, n in [(1, 70, 33), (19, 21, 67), (90, 90, 90)]:
        a, b, bias = integers(m, k), integers(k, n), integers(n)
        for dtype in (np.float32, np.float64, np.float16):
            np.testing.assert_array_equal(uif.matmul(a.astype(dtype), b.astype(dtype)), a @ b)
        layer = uif.Linear(b.T.astype(np.float32), bias.astype(np.float32), activation="relu")
        layer = pickle.loads(pickle.dumps(layer))
        np.testing.assert_array_equal(layer(a.astype(np.float32)), np.maximum(a @ b + bias, 0))
        a, b = integers(m, k, low=0, high=256), integers(k, n, low=-128, high=128)
        np.testing.assert_array_equal(uif.matmul(a.astype(np.uint8), b.astype(np.int8)), a @ b)


def check_convolutions():
    for function, size in [(uif.conv1d, (23,)), (uif.conv2d, (9, 11)), (uif.conv3d, (3, 4, 5))]:
        for channels, groups, algorithm in [
            (3, 1, "auto"),
            (10, 10, "auto"),
            (9, 1, "direct"),
            (9, 1, "winograd"),
        ]:
            x, weight = integers(1, channels, *size), integers(10, channels // groups, *[3] * len(size))
            expected = convolve(x, weight, groups)
            operands = x.astype(np.float32), weight.astype(np.float32)
            result = function(*operands, padding=1, groups=groups, algorithm=algorithm)
            np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def main():
    if Path(__file__).resolve().parents[2] / "python" in Path(uif.__file__).resolve().parents:
        raise SystemExit("uif_native was imported from the checkout; install the wheel and unset PYTHONPATH.")
    chosen = uif.variant()
    uif.set_num_threads(2)
    for variant in uif.variants():
        with uif.use_variant(variant):
            check_products()
            check_convolutions()
    print(json.dumps({"variant": chosen, "passed": uif.variants()}))


if __name__ == "__main__":
    main()
