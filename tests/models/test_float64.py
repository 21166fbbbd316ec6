"""float64 is computed in float64: each result is held to a bound that float32 could not meet."""

import math

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from uif_native.onnx import InferenceSession

from .nodes import node_model, run_node
from .support import assert_close, model

RNG = np.random.default_rng(0)
X, SCALE, BIAS = RNG.standard_normal((2, 4, 3, 5)), RNG.random(4) + 1, RNG.standard_normal(4)
erf = np.vectorize(math.erf)


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.25)


def by_channel(x):
    return x * SCALE[:, None, None] + BIAS[:, None, None]


SOFTMAX = np.exp(X) / np.exp(X).sum(1, keepdims=True)
CASES = [
    ("Relu", [], {}, np.maximum(X, 0)),
    ("LeakyRelu", [], {}, np.where(X < 0, X * float(np.float32(0.01)), X)),
    ("Sigmoid", [], {}, 1 / (1 + np.exp(-X))),
    ("HardSigmoid", [], {"alpha": 0.75}, np.clip(X * 0.75 + 0.5, 0, 1)),
    ("HardSwish", [], {}, X * np.clip(X / 6 + 0.5, 0, 1)),
    ("Swish", [], {"alpha": 2.0}, X / (1 + np.exp(-2 * X))),
    ("Tanh", [], {}, np.tanh(X)),
    ("Erf", [], {}, erf(X)),
    ("Exp", [], {}, np.exp(X)),
    ("Gelu", [], {}, X / 2 * (1 + erf(X / 2**0.5))),
    ("Softplus", [], {}, np.logaddexp(X, 0)),
    ("Softsign", [], {}, X / (1 + abs(X))),
    ("Mish", [], {}, X * np.tanh(np.logaddexp(X, 0))),
    ("Selu", [], {"alpha": 1.5, "gamma": 3.0}, 3 * np.where(X < 0, 1.5 * np.expm1(X), X)),
    ("Celu", [], {"alpha": 3.0}, np.where(X < 0, 3 * np.expm1(X / 3), X)),
    ("Clip", [-0.1, 0.7], {}, X.clip(-0.1, 0.7)),
    ("Softmax", [], {"axis": 1}, SOFTMAX),
    ("LogSoftmax", [], {"axis": 1}, np.log(SOFTMAX)),
    ("ReduceLogSumExp", [[0, 2]], {}, np.log(np.exp(X).sum((0, 2), keepdims=True))),
    ("LayerNormalization", [X[0, 0]], {"axis": 2, "epsilon": 0.25}, standard(X, (2, 3)) * X[0, 0]),
    ("InstanceNormalization", [SCALE, BIAS], {"epsilon": 0.25}, by_channel(standard(X, (2, 3)))),
    (
        "GroupNormalization",
        [SCALE, BIAS],
        {"num_groups": 2, "epsilon": 0.25},
        by_channel(standard(X.reshape(2, 2, -1), 2).reshape(X.shape)),
    ),
    (
        "BatchNormalization",
        [SCALE, BIAS, X.mean((0, 2, 3)), X.var((0, 2, 3))],
        {"epsilon": 0.25},
        by_channel(standard(X, (0, 2, 3))),
    ),
    ("MatMul", [X[0, 0].T], {}, X @ X[0, 0].T),
]


@pytest.mark.parametrize(("op", "others", "attributes", "expected"), CASES, ids=[case[0] for case in CASES])
def test_operator(op, others, attributes, expected):
    assert_close(run_node(op, X, *others, **attributes), expected, 1e-14)


@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("Conv", (4, 4, 3, 3), {"pads": [1, 0, 2, 1], "strides": [1, 2]}),
        ("Conv", (4, 1, 2, 2), {"group": 4, "dilations": [1, 2]}),
        ("ConvTranspose", (4, 4, 2, 3), {"strides": [2, 2], "pads": [0, 1, 1, 0]}),
    ],
)
def test_convolution(op, shape, attributes):
    source, feeds = node_model(op, [X, RNG.standard_normal(shape), BIAS], opset=21, **attributes)
    (expected,) = ReferenceEvaluator(source).run(None, feeds)
    assert_close(InferenceSession(source).run(None, feeds)[0], expected, 1e-14)


def test_no_rewrite_narrows_stored_weights():
    body = """
        c = Conv(x, w, b) n = BatchNormalization<epsilon=0.25>(c, s, b, b, s) r = Relu(n) a = Add(r, x)
        g = Sigmoid(a) u = Mul(a, g) f = Flatten<axis=3>(u) y = Gemm<alpha=0.5, transB=1>(f, m, b)"""
    source, w, m = model("(double[2,4,3,5] x) => (double[] y)", body), X[0, :, :, :4][:, 0], X[1, :, 0]
    for name, array in {"w": w[..., None, None], "b": BIAS, "s": SCALE, "m": m}.items():
        source.graph.initializer.append(numpy_helper.from_array(array, name))
    a = np.maximum(by_channel(np.einsum("oc,nchw->nohw", w, X) / np.sqrt(SCALE + 0.25)[:, None, None]), 0) + X
    expected = (a / (1 + np.exp(-a))).reshape(-1, 5) @ m.T / 2 + BIAS
    assert_close(InferenceSession(source).run(None, {"x": X})[0], expected, 1e-14)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers(dtype):
    a = RNG.integers(-99, 99, (3, 3)).astype(dtype)
    assert_close(run_node("Relu", a), np.maximum(a, 0), 0)
    assert_close(run_node("Clip", a, a.dtype.type(-5), a.dtype.type(9)), a.clip(-5, 9), 0)
    assert_close(run_node("Gemm", a, a, a[0], alpha=2.0, transA=1), 2 * a.T @ a + a[0], 0)
    assert_close(run_node("Gemm", a, a, a, alpha=0.5, beta=-1.0), (a @ a / 2 - a).astype(dtype), 0)
    large = np.array([[np.iinfo(dtype).max // 4]], dtype)
    assert run_node("Gemm", large, np.ones((1, 1), dtype), alpha=-3.0).item() == -3 * large.item()
