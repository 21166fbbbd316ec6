"""`uif.load`, and the model that it gives."""

import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import uif_native as uif
from uif_native._formats.onnx.reader import read
from uif_native._graph.model import Model

from .support import assert_close, model, normal, reference, unary_model

X = normal(2, 3, 5, 6)


def small():
    body = "c = Conv<pads=[1,1,1,1]>(x, w) a = Add(c, shift) y = Relu(a) m = GlobalAveragePool(y)"
    return model("(float[N,3,H,?] x, float[1] shift) => (float[N,?,H,?] y, float[] m)", body, w=(8, 3, 3, 3))


@pytest.fixture(scope="module")
def loaded():
    return uif.load(small())


def test_every_kind_of_source(tmp_path):
    source, path = unary_model("y = Neg(x)"), tmp_path / "a model.onnx"
    onnx.save(source, path)
    for each in (source, path, str(path), path.read_bytes(), memoryview(path.read_bytes())):
        assert uif.load(each)([1, -2]).tolist() == [-1, 2]
    with pytest.raises(TypeError, match="path of an ONNX model or its bytes, not int"):
        uif.load(3)
    with pytest.raises(FileNotFoundError, match=r"missing\.onnx"):
        uif.load(tmp_path / "missing.onnx")


def test_a_large_file_is_read_a_tensor_at_a_time(tmp_path):
    layers = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(12))
    weights = {f"w{n}": normal(500, 500, seed=n) / 22 for n in range(12)}
    source = unary_model(f"v0 = Add(x, small) {layers} y = Add(v12, small)", small=(500,), **weights)
    source.doc_string, path = "about" * 10_000, tmp_path / "large.onnx"
    path.write_bytes(data := source.SerializeToString())
    tracemalloc.start()
    try:
        network, header = read(path)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * len(data)
    finally:
        tracemalloc.stop()
    assert header.metadata["description"] == source.doc_string
    assert_close(Model(network)(x := normal(2, 500)), reference(source, {"x": x})[0])
    for damaged in (data[:-1], data[:-50_000], b"\0" * len(data), b"\xff" * len(data), data[1:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="not an ONNX model, or is truncated"):
            uif.load(path)


def test_inputs_go_by_position_or_by_name(loaded):
    shift = np.float32([0.5])
    expected = reference(small(), {"x": X, "shift": shift})
    named = loaded.run({"shift": shift, "x": X})
    assert list(named) == ["y", "m"]
    for results in (loaded(X, shift), loaded(X, shift=[0.5]), loaded(shift=shift, x=X), (*named.values(),)):
        assert type(results) is tuple
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("positional", "named", "got"),
    [
        ([X], {}, "1 by position"),
        ([X, X, X], {}, "3 by position"),
        ([X], {"x": X}, r"1 by position, and \['x'\] by name"),
        ([X], {"self": X}, r"1 by position, and \['self'\] by name"),
    ],
)
def test_a_wrong_call_lists_the_inputs(loaded, positional, named, got):
    with pytest.raises(TypeError, match=rf"inputs are \['x', 'shift'\], but it was given {got}$"):
        loaded(*positional, **named)


def test_it_describes_its_inputs_and_what_it_knows_of_its_outputs(loaded):
    described = [(port.name, port.dtype, port.shape) for port in (*loaded.inputs, *loaded.outputs)]
    assert described == [
        ("x", np.float32, ("N", 3, "H", None)),
        ("shift", np.float32, (1,)),
        ("y", np.float32, ("N", 8, "H", None)),
        ("m", np.float32, (None, 8, 1, 1)),
    ]
    assert repr(loaded).startswith("<Model (x: float32['N', 3, 'H', None], shift: float32[1]) -> (y: ")


def test_pickling_says_what_to_do_instead(loaded):
    with pytest.raises(TypeError, match="load its source again"):
        pickle.dumps(loaded)


def test_a_plan_lists_the_steps_and_prints_as_a_table(loaded):
    plan = loaded.plan(X.shape)
    assert [(step.name, step.operator, step.algorithm, step.device) for step in plan] == [
        ("c", "Conv+Add+relu", "few_channels", "cpu"),
        ("m", "GlobalAveragePool", "", "cpu"),
    ]
    assert str(plan).splitlines() == [
        "name  operator           algorithm     device",
        "c     Conv+Add+relu      few_channels  cpu",
        "m     GlobalAveragePool                cpu",
    ]
    assert loaded.plan(x=X, shift=(1,)) == plan
    assert len(loaded.plan((4, 3, 4000, 4000))) == 2  # It computes nothing.
    with pytest.raises(ValueError, match="must have the shape"):
        loaded.plan((2, 4, 5, 6))
    with pytest.raises(TypeError, match=r"takes a shape.*not \(1, 3, -5, 6\)"):
        loaded.plan((1, 3, -5, 6))


BRANCHING = """
    total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
    y = If(positive) <
        then_branch = g () => (float[] r) {
            n = Cast<to=7>(total) first = Cast<to=7>(zero) step = Cast<to=7>(one)
            count = Range(first, n, step) r = Cast<to=1>(count)
        },
        else_branch = g () => (float[] r) { r = Neg(x) }>"""


def test_sizes_and_branches_may_depend_on_values():
    loaded = uif.load(model("(float[N] x) => (float[] y)", BRANCHING, zero=0.0, one=1.0))
    for x, expected in (([1, 2], [0, 1, 2]), ([-4, 1], [4, -1]), ([5], [0, 1, 2, 3, 4])):
        assert loaded(x).tolist() == expected
    assert loaded.plan(np.float32([3]))[-2].operator == "Range"
    assert loaded.plan((2,))[-1].operator == "Neg"


def test_strict_precision_keeps_a_huge_value_to_its_own_field(monkeypatch):
    source = unary_model("y = Conv<pads=[1,1,1,1]>(x, w)", w=(32, 32, 3, 3))
    x = normal(1, 32, 32, 32)
    clean = uif.load(source, precision="strict")(x)
    x[0, 0, 9, 9] = 1e20
    assert uif.load(source).plan(x.shape)[0].algorithm == "winograd"
    monkeypatch.setenv("UIF_NATIVE_PRECISION", "Strict")
    for loaded in (uif.load(source, precision="strict"), uif.load(source)):
        changed = (loaded(x) != clean).any(axis=(0, 1))
        assert changed[8:11, 8:11].all() and changed.sum() == 9
    monkeypatch.setenv("UIF_NATIVE_PRECISION", "exact")
    with pytest.raises(ValueError, match=r"UIF_NATIVE_PRECISION must be one of .*not 'exact'"):
        uif.load(source)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"device": "tpu"}, "unknown device 'tpu'; use"),
        ({"precision": "half"}, "'strict', 'default', 'fast', not 'half'"),
        *(({"threads": count}, f"threads must be None or .*not {count}") for count in (0, 2.0, True, 10**6)),
    ],
)
def test_a_bad_option_is_refused_before_the_file_is_read(option, message):
    with pytest.raises(ValueError, match=message):
        uif.load("missing.onnx", **option)


def test_a_call_at_a_new_size_runs_no_more_python_than_a_repeated_one(loaded):
    def python_calls(width):
        calls, feeds = [], (normal(1, 3, 4, width), np.float32([0]))
        sys.setprofile(lambda frame, event, argument: event == "call" and calls.append(frame.f_code.co_name))
        try:
            loaded(*feeds)
        finally:
            sys.setprofile(None)
        return calls

    assert python_calls(77) == python_calls(77) == python_calls(78) == ["__call__", "_run"]


def test_other_threads_run_python_during_a_call():
    loaded = uif.load(unary_model(" ".join(["a = Exp(x)", "y = MatMul(a, a)"])), threads=1)
    x, ticks, started, done = normal(1500, 1500), [], threading.Event(), threading.Event()

    def tick():
        started.set()
        while not done.wait(0.001):
            ticks.append(None)

    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)  # So that only a release lets it in.
    try:
        ticker.start()
        started.wait()
        loaded(x)
        assert ticks
    finally:
        done.set()
        sys.setswitchinterval(interval)
        ticker.join()


def test_results_outlive_the_model_and_leave_the_feeds_alone():
    loaded = uif.load(model("(float[] x) => (float[] x, float[] y, float[] w)", "y = Relu(x)", w=[1.0, 2]))
    x = np.float32([-1, 2])
    for result in loaded(x):
        result[:] = 9
    results = loaded(x)
    del loaded
    assert [result.tolist() for result in results] == [[-1, 2], [0, 2], [1, 2]]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run_it(loaded):
    expected = loaded(X, [0])[0]
    if (child := os.fork()) == 0:
        os._exit(int((loaded(X, [0])[0] != expected).any()))
    assert os.waitpid(child, 0)[1] == 0


def test_loading_and_running_import_nothing_heavy(tmp_path):
    onnx.save(small(), tmp_path / "m.onnx")
    script = """if True:
        import sys, numpy as np, uif_native.onnx as ort
        ort.InferenceSession("m.onnx").run(None, {"x": np.ones((1, 3, 2, 2), "f"), "shift": [0]})
        print(*sorted({"onnx", "ml_dtypes", "torch", "PIL", "numpy"} & set(sys.modules)))
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["numpy"], done.stderr


def test_the_first_example_of_the_docs_runs(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    onnx.save(
        model("(float[N,3,H,W] pixels) => (float[] logits)", "logits = Conv(pixels, w)", w=(2, 3, 1, 1)),
        "resnet50.onnx",
    )
    names = {"images": X}
    exec(text.split("```python\n")[1].split("```")[0], names)
    assert names["logits"].shape == (2, 2, 5, 6)
