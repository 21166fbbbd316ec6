"""Reductions, normalisations and the rarer activations."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uif_native.onnx import InferenceSession

from .nodes import check_node, node_model, reference_node, run_node
from .support import assert_close, normal

X = normal(2, 4, 3, 5)
SCALE, BIAS = abs(normal(4)), normal(4, seed=1)
REDUCTIONS = {
    "Sum": np.sum,
    "Prod": np.prod,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "L1": lambda x, axis: abs(x).sum(axis),
    "L2": lambda x, axis: np.sqrt((x * x).sum(axis)),
    "SumSquare": lambda x, axis: (x * x).sum(axis),
    "LogSum": lambda x, axis: np.log(x.sum(axis)),
    "LogSumExp": lambda x, axis: np.log(np.exp(x).sum(axis)),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_on_every_type(name):
    whole = np.random.default_rng(0).integers(1, 6, (3, 2, 300))
    for dtype, axes in itertools.product(("f4", "f8", "i4", "u4", "i8", "u8"), ((0, 1), (1,), ())):
        actual = run_node(
            f"Reduce{name}",
            whole.astype(dtype),
            np.array(axes, "i8"),
            keepdims=0,
            noop_with_empty_axes=1,
            opset=18,
        )
        if (name, axes) != ("LogSumExp", ()) or dtype[0] == "f":  # The reference rounds below the integer.
            assert_close(actual, REDUCTIONS[name](whole.astype("f8"), axes).astype(dtype), 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_reductions_of_nothing(dtype):
    identities = {
        "Prod": 1,
        "Min": np.inf,
        **dict.fromkeys(("Max", "LogSum", "LogSumExp"), -np.inf),
    }
    for name in REDUCTIONS:
        actual = run_node(f"Reduce{name}", np.zeros((2, 0), dtype), [1])
        assert_array_equal(actual, np.full((2, 1), identities.get(name, 0), dtype), strict=True)
        assert run_node(f"Reduce{name}", np.zeros((2, 0), dtype), [0]).shape == (1, 0)


def test_sums_of_powers_are_stable():
    x = np.array([[1e4, 1e4], [-1e4, -1e4], [-np.inf, -np.inf], [np.inf, 0], [np.nan, np.inf]], np.float32)
    expected = [1e4 + np.log(2), np.log(2) - 1e4, -np.inf, np.inf, np.nan]
    assert_allclose(run_node("ReduceLogSumExp", x, [1], keepdims=0), expected, rtol=1e-7)
    assert_allclose(run_node("LogCumSumExp", x, axis=1), np.c_[x[:, 0], expected], rtol=1e-7)


def test_an_integer_norm_may_have_squares_that_overflow():
    assert run_node("ReduceL2", np.array([300_000, 400_000], np.int32)).tolist() == [500_000]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
def test_arg_min_breaks_ties_as_asked(dtype):
    x = np.random.default_rng(0).integers(0, 3, (5, 300)).astype(dtype)
    for axis in (0, -1):
        assert_array_equal(run_node("ArgMin", x, axis=axis, keepdims=0), x.argmin(axis))
        last = x.shape[axis] - 1 - np.flip(x, axis).argmin(axis, keepdims=True)
        assert_array_equal(run_node("ArgMin", x, axis=axis, select_last_index=1), last)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Hardmax", [X], {"axis": 1}),
        ("Hardmax", [X], {"axis": 2, "opset": 11}),
        ("LpNormalization", [X * (X[:, :1] > 0)], {"axis": 1}),
        ("LpNormalization", [X], {"p": 1}),
        ("MeanVarianceNormalization", [X], {}),
        ("MeanVarianceNormalization", [X], {"axes": [1, 3]}),
        ("Softsign", [X], {}),
        *(("Celu", [X], {"alpha": alpha}) for alpha in (1.0, 0.5, -2.0)),
        ("ThresholdedRelu", [X], {"alpha": 0.3}),
        ("Shrink", [X], {"bias": 0.2, "lambd": 0.7}),
        ("Shrink", [(X * 9).astype(np.int8)], {"bias": 1.5, "lambd": 2.5}),
        ("Det", [X[..., :3]], {}),
        (
            "BatchNormalization",
            [X, SCALE, BIAS, BIAS, SCALE],
            {"training_mode": 1, "momentum": 0.7, "outputs": 3},
        ),
        ("BatchNormalization", [X, X[0], X[1], X[0], X[1] ** 2], {"spatial": 0, "opset": 7}),
        ("Dropout", [X, np.float32(0.5), False], {"outputs": 2}),
    ],
)
def test_against_onnx_runtime(op, inputs, options):
    options = {"opset": 21, **options}
    actual = run_node(op, *inputs, ranked=False, **options)
    expected = reference_node(op, *(np.array(x) for x in inputs), **options)
    for pair in zip(actual, expected, strict=True) if "outputs" in options else [(actual, expected)]:
        assert_close(*pair, 1e-5)


def test_batch_norm_of_old_opsets_trains_only_for_named_outputs():
    inputs = [X, SCALE, BIAS, BIAS, SCALE]
    *_, mean, variance = run_node("BatchNormalization", *inputs, opset=9, outputs=5)
    assert_allclose([mean, variance], [X.mean((0, 2, 3)), X.var((0, 2, 3))], atol=1e-6)
    source, feeds = node_model("BatchNormalization", inputs, opset=9)
    source.graph.node[0].output.extend(["", ""])
    assert_close(InferenceSession(source).run(None, feeds)[0], reference_node("BatchNormalization", *inputs))


def test_dropout_in_training():
    source, feeds = node_model("Dropout", [normal(9000), np.float32(0.25), True], outputs=2, seed=3, opset=21)
    session = InferenceSession(source)
    result, mask = session.run(None, feeds)
    assert 0.73 < mask.mean() < 0.77
    assert_close(result, np.where(mask, feeds["x0"] / np.float32(0.75), 0), 1e-6)
    assert (session.run(None, feeds)[1] != mask).any()
    assert_array_equal(InferenceSession(source).run(None, feeds)[1], mask)
    with pytest.raises(ValueError, match="less than 1, not 1"):
        session.run(None, feeds | {"x1": np.ones((), np.float32)})
    assert_array_equal(run_node("Dropout", X, opset=7, outputs=2)[1], np.ones_like(X), strict=True)


@pytest.mark.parametrize("level", [3000, 3000.1, -7.3e6])
def test_a_large_mean_does_not_drown_the_spread(level):
    ones, zeros = np.ones(4, np.float32), np.zeros(4, np.float32)
    x = (level + normal(3, 4, 31, 33) * np.array([0, 1, 0])[:, None, None, None]).astype(np.float32)
    x[2] = normal(4, 31, 33)
    for op, inputs, attributes, count in (
        ("InstanceNormalization", [ones, zeros], {}, 4),
        ("GroupNormalization", [ones, zeros], {"num_groups": 2}, 2),
        ("LayerNormalization", [ones[0]], {"axis": 1}, 1),
    ):
        rows = x.astype(np.float64).reshape(3, count, -1)
        expected = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
        actual = run_node(op, x, *inputs, **attributes)
        assert_allclose(actual, expected.reshape(x.shape), atol=2e-5)
        assert level != 3000 or not actual[0].any()
        assert_array_equal(run_node(op, x[2:], *inputs, **attributes), actual[2:])


@pytest.mark.parametrize(("stash_type", "dtype", "tolerance"), [(1, "f4", 1e-6), (11, "f8", 1e-14)])
def test_statistics_have_the_stash_type(stash_type, dtype, tolerance):
    wide = X.astype(np.float64)
    mean, gain = wide.mean(3, keepdims=True), (wide.var(3, keepdims=True) + 0.25) ** -0.5
    actual = run_node("LayerNormalization", X, X[0, 0, 0], epsilon=0.25, stash_type=stash_type, outputs=3)
    assert_close(actual[0], ((wide - mean) * gain * X[0, 0, 0]).astype("f4"), 1e-6)
    assert_close(actual[1], mean.astype(dtype), tolerance)
    assert_close(actual[2], gain.astype(dtype), tolerance)
    grouped = run_node("GroupNormalization", X, SCALE, BIAS, num_groups=2, stash_type=stash_type)
    assert_close(grouped, reference_node("GroupNormalization", X, SCALE, BIAS, num_groups=2), 1e-5)


@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1}),
        ("Adam", 2, {"norm_coefficient_post": 0.1}),
        *(("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": mode}) for mode in ("standard", "nesterov")),
    ],
)
def test_optimizers_after_their_first_step(op, states, attributes):
    tensors = [abs(normal(3, seed=seed)) for seed in range(2 * (2 + states))]
    options = {"norm_coefficient": 0.2, "outputs": 2 * (1 + states), "opset": 1, **attributes}
    op = f"ai.onnx.preview.training.{op}"
    check_node(op, np.float32(0.1), 3, *tensors, by_specification=True, tolerance=1e-4, **options)
