"""Models that bend the specification in ways that exporters rely on, and models that ask for too much."""

import numpy as np
import pytest

import uif_native as uif
from uif_native._graph import folding

from .support import assert_agrees, model, normal, unary_model


@pytest.mark.parametrize(
    "source",
    [
        model("(int64[1] x) => (int64[] y)", "y = Range(first, x, step)", first=[1], step=[2]),
        model("(int64[1] x) => (int64[] y)", "y = Pow(base, exponent)", base=[2, 1, -1], exponent=[-1]),
        *(
            model(
                "(int64[1] x) => (int64[] y)",
                f"{data} y = Slice(v, last, end, axis, last)",
                last=[-1],
                end=[end],
                axis=[0],
                w=[1, 2, 3],
            )
            for end in (2**31 - 1, 2**63 - 1)
            for data in ("v = Add(w, x)", "v = Identity(w)")
        ),
    ],
)
def test_as_in_onnx_runtime(source):
    assert_agrees(source, {"x": np.array([7])})


@pytest.mark.parametrize(
    "node", ['Conv<auto_pad="", pads=[1,0]>(x, w)', 'MaxPool<auto_pad="", kernel_shape=[2]>(x)']
)
def test_an_empty_auto_pad(node):
    assert_agrees(unary_model(f"y = {node}", w=(2, 2, 3)), {"x": normal(1, 2, 6)})


def test_constants_that_together_outgrow_the_memory_are_left_to_the_run(monkeypatch):
    monkeypatch.setattr(folding, "memory_size", lambda: 20 << 20)
    nodes = " ".join(f"c{n} = Add(big, k{n}) v{n + 1} = Add(v{n}, c{n})" for n in range(20))
    numbers = {f"k{n}": float(n) for n in range(20)}
    loaded = uif.load(
        unary_model(
            f"big = ConstantOfShape(size) v0 = Identity(x) {nodes} y = Abs(v20)", size=[1 << 20], **numbers
        )
    )
    x = np.ones(1, "f")
    assert len(loaded.plan(x.shape)) == 20 + 19 + 1
    assert (loaded(x) == 191).all()
