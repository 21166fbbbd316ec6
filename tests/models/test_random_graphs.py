"""Random graphs, in which fusion, views, reused buffers and concatenation in place all meet."""

import numpy as np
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


def check_graph(seed):
    source, feeds, outputs = random_graph(seed)
    ours, rewritten = uif.load(source), reference_session(simplified(source))
    for run, feed in enumerate(feeds):
        results = zip(ours.outputs, outputs, ours.run(feed).values(), rewritten.run(None, feed), strict=True)
        for port, output, *answers in results:
            expected, where = output.arrays[run], f"seed {seed}, run {run}, output {output}"
            assert port.dtype == expected.dtype, where
            if port.shape is not None:
                assert len(port.shape) == expected.ndim, where
                assert all(a in (b, None) for a, b in zip(port.shape, expected.shape, strict=True)), where
            for actual in answers:
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
                tolerance = 1e-4 * max(1, np.abs(expected).max()) if expected.dtype.kind == "f" else 0
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=where)


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_at_changing_sizes_the_results_the_stated_shapes_and_the_written_graph_are_right(first):
    for seed in range(first, first + 20):
        check_graph(seed)
