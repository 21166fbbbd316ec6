"""Einsum against NumPy's, with sizes that are fixed, that vary, and whose number is unknown."""

import numpy as np
import pytest

import uif_native as uif
from uif_native.onnx import InferenceSession

from .nodes import node_model, run_node
from .support import assert_close, assert_written_agrees, model, normal

CASES = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "bhqd, bhkd -> bhqk": [(2, 3, 4, 5), (2, 1, 6, 5)],
    "abc,dcb": [(2, 3, 4), (5, 4, 3)],
    "aBc,cde->eBad": [(2, 3, 4), (4, 5, 2)],
    "i,i": [(5,), (5,)],
    "i,j": [(2,), (3,)],
    "ij,ij->": [(1, 6), (6, 1)],
    ",ij->j": [(), (2, 3)],
    "Ba": [(2, 3)],
    "bA": [(2, 3)],
    "ii": [(4, 4)],
    "ijii,jkk->ki": [(3, 2, 3, 3), (2, 4, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...i->...i": [(3, 2, 4, 3)],
    "ab,cd,bc,dx->a": [(2, 3), (4, 5), (3, 4), (5, 2)],
    "bij,bjk->bki": [(2, 3, 0), (2, 0, 4)],
    "abj,jk->abk": [(2, 0, 3), (3, 4)],
}


@pytest.mark.parametrize("equation", CASES)
def test_equation(equation):
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(CASES[equation])]
    expected = np.asarray(np.einsum(equation, *arrays))
    assert_close(run_node("Einsum", *arrays, equation=equation, ranked=False), expected, 1e-5)
    source, feeds = node_model("Einsum", arrays, equation=equation)
    for port, array in zip(source.graph.input, arrays, strict=True):
        assert_close(InferenceSession(source).run(None, feeds)[0], expected, 1e-5)
        for dim, size in zip(port.type.tensor_type.shape.dim, array.shape, strict=True):
            dim.dim_value = size
    assert_close(InferenceSession(source).run(None, feeds)[0], expected, 1e-5)


@pytest.mark.parametrize("dtype", ["f8", "i1", "u2", "i8"])
def test_types(dtype):
    a, b = (abs(normal(*shape) * 40).astype(dtype) for shape in ((2, 3, 4), (4, 5)))
    assert_close(run_node("Einsum", a, b, equation="abc,cd->ad"), np.einsum("abc,cd->ad", a, b), 1e-14)


@pytest.mark.parametrize("ranked", [True, False])
def test_an_ellipsis_that_the_output_lacks_is_summed(ranked):
    x = normal(2, 3, 4)
    assert_close(run_node("Einsum", x, equation="...i->i", ranked=ranked), x.sum((0, 1)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,ij->", [(2, 3), (3, 2)]),
        ("ii", [(2, 8)]),
        ("ij", [(2,)]),
        ("i,i", [(2,)]),
        ("i->j", [(2,)]),
        ("i->ii", [(2,)]),
        ("i.j", [(2, 2)]),
    ],
)
def test_what_does_not_fit_is_refused(equation, shapes):
    with pytest.raises(ValueError, match="node 'y0'"):
        run_node("Einsum", *(normal(*shape) for shape in shapes), equation=equation)


def test_stored_weights_may_come_first_and_the_graph_can_be_written():
    source = model(
        "(float[N,T,H,D] x) => (float[] y)", 'y = Einsum<equation="hdo,bthd->bto">(w, x)', w=(2, 3, 4)
    )
    assert_written_agrees(source, {"x": normal(2, 5, 2, 3)})


def test_a_chain_starts_with_its_small_end():
    body = 'y = Einsum<equation="ij,jk,k->i">(a, b, c)'
    loaded = uif.load(model("(float[90,90] a, float[90,90] b, float[90] c) => (float[] y)", body))
    feeds = (normal(90, 90), normal(90, 90, seed=1), normal(90))
    assert sum(launch.flops for launch in loaded._program.trace(feeds, rehearse=True)) == 4 * 90 * 90
