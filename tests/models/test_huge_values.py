"""A value that dwarfs the rest, such as 1e20 for "no data", harms no output beyond its own field."""

import numpy as np
import pytest

import uif_native as uif

from .support import model, normal, reference

# The input's shape, the nodes, and the weights' shapes.
PATHS = {
    "3x3": ((1, 32, 32, 32), "y = Conv<pads=[1,1,1,1]>(x, w)", {"w": (32, 32, 3, 3)}),
    "bias": ((2, 32, 17, 19), "c = Conv(x, w, b) y = Relu(c)", {"w": (37, 32, 3, 3), "b": (37,)}),
    "strided": ((1, 32, 41, 41), "y = Conv<strides=[2,2]>(x, w)", {"w": (64, 32, 7, 7)}),
    "1-D": ((1, 64, 900), "y = Conv(x, w)", {"w": (64, 64, 7)}),
    "dilated": ((1, 64, 900), "y = Conv<dilations=[3]>(x, w)", {"w": (64, 64, 13)}),
    "3-D": ((1, 16, 6, 18, 18), "y = Conv(x, w)", {"w": (32, 16, 3, 3, 3)}),
    "transposed": ((1, 32, 24, 24), "y = ConvTranspose(x, w)", {"w": (32, 32, 3, 3)}),
    "phases": ((1, 64, 400), "y = ConvTranspose<strides=[2]>(x, w)", {"w": (64, 64, 6)}),
    "joined phases": ((1, 64, 400), "y = ConvTranspose<strides=[32]>(x, w)", {"w": (64, 2, 128)}),
    "chain": (
        (1, 4, 64, 64),
        "a = Conv(x, w) b = Conv<group=32>(a, d) y = Conv(b, p)",
        {"w": (32, 4, 3, 3), "d": (32, 1, 3, 3), "p": (8, 32, 1, 1)},
    ),
}


def spoilt(x, value):
    """Some single elements have the value, and so does one corner."""
    x = x.copy()
    x.flat[np.random.default_rng(0).integers(x.size, size=9)] = value
    x[(0, 1, *[slice(3)] * (x.ndim - 2))] = value
    return x


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("path", PATHS)
def test_other_outputs_are_unharmed(path, is_fed):
    shape, body, shapes = PATHS[path]
    weights, x = {name: normal(*sizes) for name, sizes in shapes.items()}, normal(*shape)
    fed = {"w": weights.pop("w")} if is_fed else {}
    source = model(f"(float[] x{', float[] w' * is_fed}) => (float[] y)", body, **weights)
    # ONNX Runtime sums directly, and a NaN shows which outputs a value reaches. ReLU might hide it.
    bare = model(
        f"(float[] x{', float[] w' * is_fed}) => (float[] y)", body.replace("Relu", "Neg"), **weights
    )
    apart = np.isfinite(reference(bare, {"x": spoilt(x, np.nan), **fed})[0])
    expected = reference(source, {"x": x, **fed})[0][apart]
    assert 0.3 < apart.mean() < 1

    strict, default = uif.load(source, precision="strict"), uif.load(source, threads=1)
    clean = strict(x=x, **fed)
    for value in 1e20, -1e6:
        feeds = {"x": spoilt(x, value), **fed}
        np.testing.assert_array_equal(strict(**feeds)[apart], clean[apart])
        y = default(**feeds)
        np.testing.assert_allclose(y[apart], expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(uif.load(source, threads=3)(**feeds), y)
    if not is_fed:
        np.testing.assert_array_equal(default(feeds["x"][:1]), y[:1])
