"""Gathers, scatters, masks and running sums."""

import itertools

import numpy as np
import pytest

from .nodes import check_node, integers, run_node
from .support import assert_agrees, assert_written_agrees, model, normal

TYPES = [np.float32, np.int64, np.int16, np.uint8, np.bool_]


@pytest.mark.parametrize("dtype", TYPES)
def test_gathers(dtype):
    x = integers(0, 2 if dtype is np.bool_ else 100, 4, 5, 6, dtype=dtype)
    for axis in (0, 1, -1):
        check_node("Gather", x, integers(-4, 4, 3, 7, dtype=np.int32), axis=axis)
        shape = [3, 4, 5]
        shape[axis] = 9
        check_node("GatherElements", x, integers(-4, 4, *shape), axis=axis)
    for batch_dims, shape in [(0, (7, 2)), (0, (3,)), (1, (4, 1)), (1, (4, 3, 2)), (2, (4, 5, 2, 1))]:
        check_node("GatherND", x, integers(-4, 4, *shape), batch_dims=batch_dims)


def test_gather_elements_counts_from_the_end():
    picked = run_node("GatherElements", [[1, 2, 3], [4, 5, 6]], [[-1, 0], [-3, -2]], axis=1)
    assert picked.tolist() == [[3, 1], [4, 5]]


def test_gathers_that_are_shared_among_threads():
    x = normal(3, 50, 700)
    check_node("Gather", x, integers(0, 700, 901), axis=2)
    check_node("GatherElements", x, integers(0, 50, 3, 61, 700), axis=1)
    check_node("GatherND", x, integers(0, 50, 3, 20001, 2), batch_dims=1)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather<axis=1>(v, list)",
        "y = Gather<axis=3>(v, list)",
        "e = Expand(column, shape) y = GatherElements<axis=2>(v, e)",
        "e = Expand(column, shape) u = GatherElements<axis=2>(v, e) y = ScatterElements<axis=2>(v, e, u)",
        "y = CumSum<reverse=1>(v, two)",
        "y = Trilu(v, two)",
        "r = Relu(v) n = NonZero(r) y = Cast<to=1>(n)",
    ],
)
def test_data_and_indices_may_be_views(body):
    constants = {"list": [2, 0, -1, 2], "column": [[2], [0]], "shape": [2, 3, 2, 4], "two": 2}
    source = model(
        "(float[N,H,W,C] x) => (float[] y)", f"v = Transpose<perm=[0,3,1,2]>(x) {body}", **constants
    )
    assert_agrees(source, {"x": normal(2, 5, 4, 3)})
    assert_written_agrees(source, {"x": normal(2, 5, 4, 3)})


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min", "mean"])
def test_scatters(dtype, reduction):
    options = {"reduction": reduction, "opset": 29, "by_specification": True, "tolerance": 1e-6}
    x = integers(1, 9, 4, 5, 3, dtype=dtype)
    with np.errstate(over="ignore"):
        for axis in (0, -1):
            updates = integers(1, 90, 4, 2, 3, dtype=dtype)
            check_node("ScatterElements", x, integers(-3, 3, 4, 2, 3), updates, axis=axis, **options)
        for count in range(4):
            updates = integers(1, 8, 2, 3, *x.shape[count:], dtype=dtype)
            check_node("ScatterND", x, integers(-3, 3, 2, 3, count), updates, **options)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 2, 5), (3, 4, 2)])
def test_scatter_by_indices_that_repeat_along_the_last_axes(reduction, shape):
    body = f'e = Expand(rows, shape) y = ScatterElements<reduction="{reduction}">(x, e, updates)'
    signature = "(float[N,4,5] x, int64[3,1,1] rows) => (float[] y)"
    source = model(signature, body, shape=list(shape), updates=shape)
    assert_agrees(source, {"x": normal(6, 4, 5), "rows": np.int64([4, -1, 1]).reshape(3, 1, 1)}, 0)


def test_scatter_under_its_old_name():
    check_node("Scatter", normal(2, 4), [[1, 3], [0, 2]], normal(2, 2), axis=1, opset=10)


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scattered_extremes_keep_nan(reduction):
    x, updates = np.float32([np.nan, 1]), np.float32([1, np.nan, 2])
    assert np.isnan(run_node("ScatterElements", x, [0, 1, 1], updates, reduction=reduction)).all()


@pytest.mark.parametrize("shape", [(7,), (3, 1, 5, 4), (0, 3), (300, 500)])
def test_non_zero(shape):
    x = np.maximum(normal(*shape), 0)
    x.flat[:2] = [np.nan, -0.0]
    for data in (x, x > 0, np.zeros(shape, np.int64), np.ones(shape, np.uint8)):
        np.testing.assert_array_equal(run_node("NonZero", data), np.array(np.nonzero(data)), strict=True)


def test_non_zero_of_a_scalar_has_no_coordinates():
    assert run_node("NonZero", np.float32(2)).shape == (0, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_running_sums_and_products(dtype):
    x = (normal(3, 7, 300) * 3).astype(dtype)
    for axis, exclusive, reverse in itertools.product((0, -1), (0, 1), (0, 1)):
        options = {"exclusive": exclusive, "reverse": reverse}
        check_node("CumSum", x, axis, **options)
        check_node("CumProd", x[..., :6], axis, opset=26, by_specification=True, tolerance=1e-6, **options)
    assert run_node("CumSum", x[:, :0], 1).shape == (3, 0, 300)


@pytest.mark.parametrize("upper", [0, 1])
def test_triangles(upper):
    for shape, k in itertools.product([(4, 6), (2, 5, 3), (3, 0)], [None, -2, 1, 9, -9]):
        check_node("Trilu", normal(*shape), k, upper=upper)
    x = np.full((3, 3), True)
    assert run_node("Trilu", x, 2**63 - 1, upper=upper).all() != upper


X = normal(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GatherElements", (X, [[2]]), {}, "index 2 is out of range for axis 0"),
        ("GatherElements", (X, [0]), {}, "must fit in"),
        ("GatherElements", (X, [[0] * 4]), {}, "must fit in"),
        ("GatherElements", (X, X), {}, "whole numbers"),
        ("GatherND", (X, [[0]]), {"batch_dims": 1}, "must begin as the data's"),
        ("GatherND", (X, [[0], [3]]), {"batch_dims": 1}, "index 3 is out of range for axis 1"),
        ("GatherND", (X, [[0], [0]]), {"batch_dims": -1}, "batch_dims=-1"),
        ("ScatterElements", (X, [[-3]], X[:1, :1]), {}, "index -3 is out of range"),
        ("ScatterElements", (X, [[0]], X), {"reduction": "add"}, "the updates must have the shape"),
        ("ScatterElements", (X, [[5]], X[:1, :1]), {"reduction": "mean"}, "index 5 is out of"),
        ("ScatterND", (X, [[0, 0, 0]], X[0, :1]), {}, "at most 2 coordinates"),
        ("ScatterND", (X, [[0]], X), {"reduction": "mean"}, "the updates must have the shape"),
        ("CumSum", (X, 2), {}, "axis 2 is out of range"),
        ("CumSum", (X, [0, 1]), {}, "axis must be one number"),
        ("Trilu", (X[0],), {}, "expected matrices"),
    ],
)
def test_bad_input_is_explained(op, inputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *inputs, **attributes)
