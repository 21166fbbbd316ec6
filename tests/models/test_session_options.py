"""What each of `SessionOptions` does. Where a test takes `ort`, the real ONNX Runtime must pass it too."""

import copy
import gc
import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import uif_native.onnx as ours
from uif_native.onnx._environment import settings

from .support import assert_agrees, assert_close, model, normal, reference
from .test_interface import BOTH, X, errors_of, two_outputs


def weighted():
    return model("(float[2] x) => (float[2] y)", "y = Add(x, w)", w=[1.0, 2.0])


def weighted_elsewhere(folder):
    """Its bytes, and the contents of its weight file, which is then gone."""
    onnx.save(weighted(), folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    data = (folder / "w.bin").read_bytes()
    (folder / "w.bin").unlink()
    return (folder / "m.onnx").read_bytes(), data


def answer(ort, source, options):
    return ort.InferenceSession(source, options).run(None, {"x": np.zeros(2, np.float32)})[0].tolist()


@BOTH
def test_a_session_tells_its_options(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.logid, options.use_deterministic_compute = 1, "mine", True
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    told = ort.InferenceSession(two_outputs(), options).get_session_options()
    assert (told.intra_op_num_threads, told.logid, told.use_deterministic_compute) == (1, "mine", True)
    assert told.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="other"):
        told.get_session_config_entry("other")
    with pytest.raises(TypeError):
        told.add_session_config_entry("other", 1)
    with pytest.raises(AttributeError):
        options.misspelt = 1


def test_copies_of_options_are_independent():
    options = ours.SessionOptions(enable_profiling=True)
    options.add_session_config_entry("key", "first")
    twins = copy.copy(options), copy.deepcopy(options), pickle.loads(pickle.dumps(options))
    options.add_session_config_entry("key", "second")
    assert [(x.enable_profiling, x.get_session_config_entry("key")) for x in twins] == [(True, "first")] * 3


def test_an_older_pickle_gets_the_newer_options():
    old = pickle.loads((Path(__file__).parents[1] / "release/recorded/session_options.pickle").read_bytes())
    assert not old.enable_profiling and answer(ours, weighted(), old) == [1, 2]


@BOTH
@pytest.mark.parametrize("how", ["name", "denotation"])
def test_a_free_dimension_can_be_fixed(ort, how):
    source, options = onnx.load_from_string(two_outputs()), ort.SessionOptions()
    source.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{how}")(
        {"name": "N", "denotation": "data_batch"}[how], 3
    )
    session = ort.InferenceSession(source.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [3, 2]
    assert session.run(["z"], {"x": np.tile(X, (3, 1))})[0].tolist() == [[-1, 2]] * 3
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, {"x": X})


@BOTH
def test_an_added_initializer_replaces_the_models(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6]))
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    assert answer(ort, weighted().SerializeToString(), options) == [5, 6]
    with pytest.raises(RuntimeError, match="already"):
        options.add_initializer("w", value)


@BOTH
def test_external_weights_can_come_from_memory(ort, tmp_path):
    source, data = weighted_elsewhere(tmp_path)
    by_value, by_file, by_mistake = (ort.SessionOptions() for _ in range(3))
    value = ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6]))
    by_value.add_external_initializers(["w"], [value])
    by_file.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    by_mistake.add_external_initializers(["w", "stray"], [value, value])
    assert (answer(ort, source, by_value), answer(ort, source, by_file)) == ([5, 6], [1, 2])
    with pytest.raises(errors_of(ort).Fail, match="stray"):
        answer(ort, source, by_mistake)


def test_weights_from_memory_that_do_not_fit(tmp_path):
    source, data = weighted_elsewhere(tmp_path)
    short, long = ours.SessionOptions(), ours.SessionOptions()
    short.add_external_initializers_from_files_in_memory(["w.bin"], [data], [4])
    long.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(np.float32([5, 6, 7])))
    for options in (short, long):
        with pytest.raises(ValueError, match="'w'"):
            answer(ours, source, options)


@BOTH
def test_a_load_can_be_canceled(ort):
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(errors_of(ort).ModelLoadCanceled):
        ort.InferenceSession(two_outputs(), options)


@BOTH
def test_a_profile_has_each_node_of_each_run(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "mine")
    session = ort.InferenceSession(two_outputs(), options)
    for _ in range(3):
        assert session.run(None, {"x": X})[1].tolist() == [[-1, 2]]
    assert session.get_profiling_start_time_ns() > 0
    path = Path(session.end_profiling())
    assert path.parent == tmp_path and path.name.startswith("mine_") and session.end_profiling() == ""
    events = json.loads(path.read_text())
    assert all({*event} == {"cat", "pid", "tid", "dur", "ts", "ph", "name", "args"} for event in events)
    assert [event["name"] for event in events[:2]] == ["model_loading_array", "session_initialization"]
    runs = [event for event in events if event["name"] == "model_run"]
    nodes = [event for event in events if event["cat"] == "Node"]
    assert len(runs) == 3 and {event["pid"] for event in events} == {os.getpid()}
    assert all(x["name"].endswith("_kernel_time") and x["args"]["provider"].startswith("CPU") for x in nodes)
    for run in runs:
        inside = [x for x in nodes if run["ts"] <= x["ts"] <= run["ts"] + run["dur"]]
        assert sorted(x["args"]["op_name"] for x in inside) == ["Neg", "Relu"]


def test_a_profile_shows_the_branch_that_ran_and_is_saved_when_its_session_goes(tmp_path):
    body = """y = If(c) <then_branch = t () => (float[] a) { a = Exp(x) },
                         else_branch = e () => (float[] b) { b = Tanh(x) }>"""
    options = ours.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ours.InferenceSession(model("(float[N,2] x, bool c) => (float[] y)", body), options)
    for taken in (False, True, False):
        session.run(None, {"x": X.tolist(), "c": np.array(taken)})
    del session
    gc.collect()
    (path,) = tmp_path.iterdir()
    operators = [event["args"].get("op_name") for event in json.loads(path.read_text())]
    assert [x for x in operators if x in ("Exp", "Tanh")] == ["Tanh", "Exp", "Tanh"]


def test_the_optimized_model_is_simpler_and_loads_in_both(tmp_path):
    body = "c = Conv(x, w) k = Abs(v) n = BatchNormalization(c, s, b, m, k) y = Relu(n)"
    weights = dict.fromkeys("sbmv", (4,))
    source = model("(float[N,3,5,5] x) => (float[N,4,3,3] y)", body, w=(4, 3, 3, 3), **weights)
    onnx.helper.set_model_props(source, {"names": "cat, dog"})
    path, feed = str(tmp_path / "simple.onnx"), {"x": normal(2, 3, 5, 5)}
    session = ours.InferenceSession(source, ours.SessionOptions(optimized_model_filepath=path))
    assert_agrees(source, feed, session=session)
    assert {node.op_type for node in onnx.load(path).graph.node} <= {"Conv", "Relu", "Identity"}
    for ort in (ours, onnxruntime):
        again = ort.InferenceSession(path)
        assert_close(again.run(None, feed)[0], reference(source, feed)[0])
        assert again.get_modelmeta().custom_metadata_map == {"names": "cat, dog"}
    os.remove(path)
    copy.copy(session)
    assert not os.path.exists(path)
    with pytest.raises(ours.UnsupportedModelError, match=r"\.ort format"):
        ours.InferenceSession(source, ours.SessionOptions(optimized_model_filepath=str(tmp_path / "m.ort")))


def test_a_model_that_cannot_be_written_again_is_saved_as_it_came(tmp_path):
    source = model(
        "(float[N,2] x) => (seq(map(int64, float)) y)", "y = ai.onnx.ml.ZipMap<classlabels_int64s=[1,2]>(x)"
    )
    source.opset_import.add(domain="ai.onnx.ml", version=1)
    path = tmp_path / "saved.onnx"
    with pytest.warns(UserWarning, match="as it was given"):
        ours.InferenceSession(source, ours.SessionOptions(optimized_model_filepath=str(path)))
    assert onnx.load(path) == source


def test_a_seed_makes_later_sessions_repeat(monkeypatch):
    monkeypatch.setattr(settings, "seed", None)
    monkeypatch.setattr(settings, "switches", {})
    source = model(
        "(float[8] x) => (float[] a, float[] b)", "a = RandomNormalLike(x) b = RandomNormalLike(x)"
    )

    def drawn():
        return [x.tolist() for x in ours.InferenceSession(source).run(None, {"x": normal(8)})]

    assert drawn() != drawn()
    ours.set_seed(5)
    first = drawn()
    assert drawn() == first and first[0] != first[1]
    ours.set_seed(6)
    assert drawn() != first
