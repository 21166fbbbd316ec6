"""Random graphs, in which fusion, views, reused buffers and concatenation in place all meet."""

import copy

import numpy as np
import onnx
import pytest

import uif_native as uif

from .random_graphs import random_graph
from .support import assert_agrees, model, normal, reference_session, simplified

# Each keeps the size of the image. {a} and {b} have {c} channels; {d} is any other value.
STEPS = [
    ("Conv<pads=[1,1,1,1]>({a}, full{c})", "c"),
    ("Conv({a}, point{c}, bias{c})", "c"),
    ("Conv<pads=[1,1,1,1], group={c}>({a}, each{c})", "c"),
    ("BatchNormalization({a}, bias{c}, bias{c}, bias{c}, positive{c})", "c"),
    ("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})", "c"),
    ("Transpose<perm=[0,1,3,2]>({a})", "c"),
    ("Slice({a}, last, before, channels, last)", "c"),
    *((f"{op}({{a}})", "c") for op in ("Relu", "Sigmoid", "Identity", "Softmax<axis=1>")),
    *((f"{op}({{a}}, {{b}})", "c") for op in ("Add", "Add", "Add", "Sub", "Mul")),
    *[("Concat<axis=1>({a}, {d})", "c + d")] * 4,
    ("Slice({a}, zero, two, channels)", "2"),
]


def random_model(rng):
    channels, lines = {"x": 2}, []
    while len(lines) < 14:
        names = list(channels)
        a, d = rng.choice(names[-3:]), rng.choice(names)
        b = rng.choice([name for name in names if channels[name] == channels[a]])
        text, result = STEPS[rng.integers(len(STEPS))]
        count = {"c": channels[a], "c + d": channels[a] + channels[d], "2": 2}[result]
        if count <= 8:
            lines.append(f"v{len(lines)} = {text.format(a=a, b=b, d=d, c=channels[a])}")
            channels[f"v{len(lines) - 1}"] = count
    constants = {"last": [-1], "before": [-99], "channels": [1], "zero": [0], "two": [2]}
    for c in set(channels.values()):
        constants |= {f"full{c}": normal(c, c, 3, 3) / c, f"point{c}": (c, c, 1, 1), f"each{c}": (c, 1, 3, 3)}
        constants |= {f"bias{c}": (c,), f"positive{c}": np.arange(1.0, c + 1)}
    outputs = ", ".join(f"float[] {name}" for name in ("v13", "v12", f"v{rng.integers(12)}"))
    return model(f"(float[2,2,5,5] x) => ({outputs})", "\n".join(lines), **constants)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_agree_with_onnx_runtime(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        source = random_model(rng)
        session = assert_agrees(source, {"x": normal(2, 2, 5, 5)})
        assert_agrees(source, {"x": normal(2, 2, 5, 5, seed=1)}, session=session)


def with_fixed_sizes(source, feed):
    """Then every shape is folded, so a wrong rule for one gives a wrong result."""
    fixed = copy.deepcopy(source)
    for port in fixed.graph.input:
        port.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(port.type.tensor_type.elem_type, feed[port.name].shape)
        )
    return fixed


def assert_same(actual, expected, where):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    tolerance = 1e-4 * np.abs(expected).max(initial=1) if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=where)


def check_runs(source, feeds, outputs, runs, seed):
    # Winograd's sums are not exact, which would show wherever a tie is rounded.
    ours, rewritten = uif.load(source, precision="strict"), reference_session(simplified(source))
    for run in runs:
        answers = ours.run(feeds[run]).values(), rewritten.run(None, feeds[run])
        for port, output, actual, written in zip(ours.outputs, outputs, *answers, strict=True):
            expected, where = output.arrays[run], f"seed {seed}, run {run} of {runs}, output {output}"
            assert_same(actual, expected, where)
            assert_same(written, expected, f"{where}, as written")
            assert port.dtype == expected.dtype, where
            if port.shape is not None:
                assert len(port.shape) == expected.ndim, where
                assert all(a in (b, None) for a, b in zip(port.shape, expected.shape, strict=True)), where


def check_graph(seed):
    source, feeds, outputs = random_graph(seed)
    check_runs(source, feeds, outputs, [*range(len(feeds)), 0], seed)
    run = seed // 4 % len(feeds)
    check_runs(with_fixed_sizes(source, feeds[run]), feeds, outputs, [run], seed)


@pytest.mark.parametrize("first", range(0, 150, 25))
def test_at_changing_sizes_the_results_the_stated_shapes_and_the_written_graph_are_right(first):
    for seed in range(first, first + 25):
        check_graph(seed)
