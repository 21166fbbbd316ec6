"""ONNX Runtime's functions, errors and runs. Where a test takes `ort`, the real one must pass it too."""

import pickle
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import uif_native.onnx as ours

from .support import model, unary_model

X = np.float32([[1, -2]])
CPU = "CPUExecutionProvider"
BOTH = pytest.mark.parametrize("ort", [ours, onnxruntime], ids=["ours", "theirs"])


def two_outputs():
    signature = "(float[N,2] x) => (float[N,2] y, float[N,2] z)"
    return model(signature, "y = Relu(x) z = Neg(x)").SerializeToString()


def endless():
    body = """y = Loop(, go, x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
        d = Identity(c) w = Neg(v) }>"""
    return unary_model(body, go=True).SerializeToString()


def errors_of(ort):
    return ort.capi.onnxruntime_pybind11_state


def test_the_process_is_described_as_onnx_runtime_describes_it():
    assert ours.get_device() == onnxruntime.get_device()
    assert ours.__version__ == ours.get_version_string() == ours.capi.build_and_package_info.__version__
    assert Version(ours.__version__) >= Version("1.32")
    assert {CPU, "CUDAExecutionProvider", "CoreMLExecutionProvider"} <= set(ours.get_all_providers())
    assert [device.ep_name for device in ours.get_ep_devices()] == ours.get_available_providers()
    with pytest.raises(RuntimeError, match="not 7"):
        ours.set_default_logger_severity(7)


@pytest.mark.parametrize(
    "name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType"]
)
def test_an_enumeration_has_onnx_runtimes_values(name):
    mine, theirs = (getattr(ort, name).__members__.items() for ort in (ours, onnxruntime))
    assert {key: int(value) for key, value in mine}.items() <= {key: int(x) for key, x in theirs}.items()


def failing(signature, body, **feed):
    return lambda ort: ort.InferenceSession(model(signature, body).SerializeToString()).run(None, feed)


def feeding(names, **feed):
    return lambda ort: ort.InferenceSession(two_outputs()).run(names, feed)


ONE = "(float[2] x) => (float[2] y)"
MISTAKES = {
    "no file": (lambda ort: ort.InferenceSession("missing.onnx"), FileNotFoundError),
    "a folder": (lambda ort: ort.InferenceSession("."), OSError),
    "damaged": (lambda ort: ort.InferenceSession(b"junk"), ValueError),
    "not a model": (lambda ort: ort.InferenceSession(3), TypeError),
    "no such operator": (failing(ONE, "y = Divine(x)"), ours.UnsupportedModelError),
    "no such domain": (failing(ONE, "y = com.example.Divine(x)"), ours.UnsupportedModelError),
    "too few operands": (failing(ONE, "y = Add(x)"), ValueError),
    "undefined": (failing(ONE, "y = Relu(ghost)"), ValueError),
    "cycle": (failing(ONE, "a = Add(x, y) y = Relu(a)"), ValueError),
    "input lacking": (feeding(None), ValueError),
    "input unknown": (feeding(None, x=X, q=X), ValueError),
    "rank": (feeding(None, x=X[0]), ValueError),
    "type": (feeding(None, x=X.astype(np.float64)), TypeError),
    "output unknown": (feeding(["q"], x=X), ValueError),
    "sizes": (
        failing("(float[N] a, float[M] b) => (float[] y)", "y = Add(a, b)", a=X[0], b=np.ones(3, "f")),
        ValueError,
    ),
    "index": (
        failing("(float[N] a, int64[1] i) => (float[] y)", "y = Gather(a, i)", a=X[0], i=[7]),
        ValueError,
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_error_is_onnx_runtimes_and_pythons_own(name):
    mistake, plain = MISTAKES[name]
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime)
    with pytest.raises(plain) as caught:
        mistake(ours)
    kind = (
        getattr(errors_of(ours), theirs.type.__name__)
        if theirs.type.__module__ != "builtins"
        else theirs.type
    )
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, kind) and isinstance(error, plain) and str(error) == str(caught.value)


def test_an_error_is_not_of_unrelated_kinds():
    errors = errors_of(ours)
    with pytest.raises(errors.NoSuchFile) as missing:
        ours.InferenceSession("missing.onnx")
    assert missing.value.filename == "missing.onnx" and not isinstance(missing.value, errors.InvalidProtobuf)
    with pytest.raises(errors.InvalidArgument) as wrong:
        feeding(None, x=X[0])(ours)
    assert not isinstance(wrong.value, errors.Fail)


@BOTH
def test_a_provider_that_is_not_there_gives_a_warning_and_the_cpu(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(two_outputs(), None, ["CUDAExecutionProvider"], [{}])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session.set_providers([("CUDAExecutionProvider", {"device_id": 0}), CPU])
    session.disable_fallback()
    assert session.run(["z"], {"x": X})[0].tolist() == [[-1, 2]]


@BOTH
@pytest.mark.parametrize(("providers", "options"), [([CPU], [{}, {}]), ([3], None), ([CPU], [7])])
def test_bad_providers(ort, providers, options):
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(two_outputs(), None, providers, options, enable_fallback=0)


@BOTH
def test_what_applications_read_from_a_session(ort, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(two_outputs())
    session = ort.InferenceSession(path, providers=[CPU], disabled_optimizers=["ConstantFolding"])
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert (session._providers, session._provider_options) == ([CPU], {CPU: {}})


@BOTH
def test_an_input_with_a_default_may_be_fed(ort):
    source = model("(float[2] x, float[2] w) => (float[2] y)", "y = Add(x, w)", w=[10.0, 20.0])
    session, x = ort.InferenceSession(source.SerializeToString()), np.float32([1, 2])
    assert [(v.name, v.type, v.shape) for v in session.get_overridable_initializers()] == [
        ("w", "tensor(float)", [2])
    ]
    for options in (None, ort.RunOptions()):
        assert session.run(None, {"x": x, "w": np.float32([5, 5])}, options)[0].tolist() == [6, 7]
        assert session.run(None, {"x": x}, options)[0].tolist() == [11, 22]


@BOTH
def test_options_that_are_terminated_refuse_to_run_until_reset(ort):
    session, options = ort.InferenceSession(two_outputs()), ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    options.terminate = True
    with pytest.raises(errors_of(ort).Fail, match="terminate flag"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert session.run(["y"], {"x": X}, options)[0].tolist() == [[1, 0]]


@pytest.mark.parametrize("kind", [ours.RunOptions, onnxruntime.RunOptions])
def test_terminate_stops_a_running_call_on_the_main_thread(kind):
    session, options = ours.InferenceSession(endless()), kind()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors_of(ours).Fail, match="terminate flag"):
        session.run(None, {"x": X}, options)


def test_terminate_stops_only_the_calls_that_have_those_options():
    session, ended = ours.InferenceSession(endless()), queue.Queue()
    first, second = ours.RunOptions(), ours.RunOptions()
    try:
        for options in (first, second):
            session.run_async(None, {"x": X}, lambda *answer: ended.put(answer), options, options)
        with pytest.raises(queue.Empty):
            ended.get(timeout=0.15)
        for options in (second, first):
            options.terminate = True
            results, whose, problem = ended.get(timeout=60)
            assert (results, whose) == ([], options) and "terminate flag" in problem
    finally:
        first.terminate = second.terminate = True


def test_a_run_in_the_background():
    session, ended = ours.InferenceSession(two_outputs()), queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *answer: ended.put(answer), 7)
    (z,), given, problem = ended.get(timeout=60)
    assert (z.tolist(), given, problem) == ([[-1, 2]], 7, "")
    session.run_async(None, {"x": X[0]}, lambda *answer: ended.put(answer), 8)
    assert "must have the shape" in ended.get(timeout=60)[2]


class Named(ours.InferenceSession):
    def __init__(self, *, source, name):
        super().__init__(source)
        self.name = name


class Rebuilt(Named):
    def __getstate__(self):
        return {"name": self.name + " again"}

    def __setstate__(self, state):
        self.__init__(source=two_outputs(), **state)


def test_a_subclass_pickles_with_its_own_attributes_or_its_own_methods():
    for kind, name in ((Named, "it"), (Rebuilt, "it again")):
        twin = pickle.loads(pickle.dumps(kind(source=onnx.load_from_string(two_outputs()), name="it")))
        assert (type(twin), twin.name) == (kind, name)
        assert twin.run(["y"], {"x": X})[0].tolist() == [[1, 0]]
