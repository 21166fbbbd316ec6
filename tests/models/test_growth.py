"""What must not grow with the number of sizes, nodes, uses of a weight, or samples in a batch."""

import gc
import sys

import numpy as np
import pytest

import uif_native as uif
from uif_native._backends.cpu import BACKEND

from . import architectures as nets
from .support import assert_agrees, assert_close, export, model, normal, reference, unary_model


@pytest.fixture
def packed(monkeypatch):
    """Each layer that the back end is given to pack."""
    layers, pack = [], BACKEND.pack
    monkeypatch.setattr(BACKEND, "pack", lambda layer: layers.append(layer.weights.shape) or pack(layer))
    return layers


@pytest.mark.parametrize(
    "use",
    [
        "{y} = MatMul({x}, w)",
        "{y} = Gemm<transB=1>({x}, w, b{n})",
        "p{n} = MatMul({x}, w) s{n} = Mul(p{n}, b{n}) a{n} = Add(s{n}, b{n}) {y} = Tanh(a{n})",
        "d{n} = DequantizeLinear(q, scale) t{n} = Transpose(d{n}) {y} = MatMul({x}, t{n})",
        "d{n} = DequantizeLinear(q, scale) p{n} = MatMul({x}, d{n}) {y} = Mul(p{n}, b{n})",
        "c{n} = Cast<to=1>(q) s{n} = Mul(c{n}, scale) {y} = MatMul({x}, s{n})",
    ],
)
def test_a_weight_is_packed_once_however_often_it_is_used(use, packed):
    body = " ".join(use.format(n=n, x=f"v{n}", y=f"v{n + 1}") for n in range(100))
    constants = {"w": np.linalg.qr(normal(16, 16))[0], "q": np.eye(16, dtype=np.int8)[::-1], "scale": 1.0}
    constants |= {f"b{n}": 1 + normal(16, seed=n) / 100 for n in range(100)}
    source = unary_model(f"v0 = Identity(x) {body} y = Identity(v100)", **constants)
    assert_agrees(source, {"x": normal(3, 16)})
    assert packed == [(16, 16)]


def python_steps(function):
    """A count of work that, unlike a time, is the same in every run."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


def branches(count):
    body = " ".join(f"b{n} = Add(x, k{n % 7})" for n in range(count))
    parts = ", ".join(f"b{n}" for n in range(count))
    constants = {f"k{n}": float(n) for n in range(7)}
    return model("(float[N,2,H] x) => (float[] y)", f"{body} y = Concat<axis=1>({parts})", **constants)


def test_loading_is_linear_in_the_branches_of_a_concatenation():
    few, many = branches(300), branches(3000)
    assert python_steps(lambda: uif.load(many)) < 11 * python_steps(lambda: uif.load(few))
    assert_agrees(many, {"x": normal(1, 2, 3)})


@pytest.mark.parametrize("start", ["Identity(w)", "DequantizeLinear(q, one)", "Identity(x)"])
def test_a_long_chain_may_feed_a_product(start):
    body = " ".join(f"v{n + 1} = Mul(v{n}, one)" for n in range(1200))
    constants = {"w": (4, 4), "q": np.eye(4, dtype=np.int8), "one": 1.0}
    assert_agrees(unary_model(f"v0 = {start} {body} y = MatMul(x, v1200)", **constants), {"x": normal(4, 4)})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_grows_over_10_000_calls_at_varying_sizes(rng):
    def resident():
        gc.collect()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    body = """c = Conv<pads=[1,1,1,1]>(x, w) r = Resize<mode="linear">(c, , up) j = Concat<axis=1>(r, r)
        f = Flatten<axis=2>(j) t = Transpose(f) p = MatMul(f, t) y = Softmax(p)"""
    source = model("(float[N,4,H,W] x) => (float[] y)", body, w=(4, 4, 3, 3), up=[1, 1, 2.0, 1])
    loaded, x = uif.load(source), normal(2, 4, 40, 40)
    sizes = rng.integers(1, [3, 41, 41], (10_300, 3))
    assert_close(loaded(x), reference(source, {"x": x})[0])
    for count, (batch, height, width) in enumerate(sizes):
        if count == 300:
            settled = resident()
        loaded(x[:batch, :, :height, :width])
    assert resident() < settled + 1_000_000


def assert_each_sample_is_as_it_is_alone(loaded, x):
    together = loaded.run({"x": x})
    for index in range(len(x)):
        for name, alone in loaded.run({"x": x[index : index + 1]}).items():
            assert alone.tobytes() == together[name][index].tobytes(), name


@pytest.mark.parametrize(
    ("body", "weights", "shape"),
    [
        ("y = MatMul(x, w)", (1000, 1000), (3, 1000)),
        ("y = MatMul(x, w)", (1000,), (9, 1000)),
        ("y = MatMul(x, w)", (60,), (200, 60)),
        ("y = MatMul(x, w)", (1, 300, 500), (7, 1, 300)),
        ("t = Transpose(x) p = MatMul(w, t) y = Transpose(p)", (500, 300), (7, 300)),
        ("y = Conv<pads=[1,1,1,1]>(x, w)", (256, 256, 3, 3), (2, 256, 7, 7)),
        ("y = ConvTranspose<strides=[2,2]>(x, w)", (32, 16, 3, 3), (5, 32, 3, 3)),
        ("t = Transpose(x) n = Neg(t) u = Transpose(n) y = Softmax(u)", (1,), (3, 100)),
        ("t = Transpose(x) m = ReduceMean<axes=[0]>(t) y = Transpose(m)", (1,), (3, 1000)),
        ("c = Conv(x, w) p = GlobalAveragePool(c) y = Softmax<axis=1>(p)", (40, 8, 1, 1), (20, 8, 40, 40)),
    ],
)
def test_a_samples_bits_do_not_depend_on_its_batch(body, weights, shape, variant):
    source, x = (
        model(f"(float{['N', *shape[1:]]} x) => (float[] y)".replace("'", ""), body, 17, w=weights),
        normal(*shape),
    )
    assert_each_sample_is_as_it_is_alone(assert_agrees(source, {"x": x})._model, x)


@pytest.mark.parametrize("architecture", nets.INPUT_SHAPES)
def test_nor_do_they_in_a_whole_network(architecture):
    x = normal(5, *nets.INPUT_SHAPES[architecture][1:])
    assert_each_sample_is_as_it_is_alone(uif.load(export(nets.seeded(architecture), x, dynamic=True)), x)
