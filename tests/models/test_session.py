"""The session's interface, and what it says to damaged models and wrong feeds."""

import copy
import gc
import math
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import uif_native.onnx
from uif_native.onnx import InferenceSession, UnsupportedModelError, backend

from .support import assert_agrees, assert_close, model, normal, reference, unary_model


def small():
    body = "c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c) m = GlobalAveragePool(y)"
    return model("(float[N,3,H,?] x) => (float[N,8,H,?] y, float[N,8,1,1] m)", body, w=(8, 3, 3, 3))


@pytest.fixture(scope="module")
def session():
    return InferenceSession(small().SerializeToString(), providers=["CPUExecutionProvider"])


def test_describes_itself_as_onnx_runtime_does(session):
    theirs = onnxruntime.InferenceSession(small().SerializeToString())
    for method in ("get_inputs", "get_outputs"):
        ours, expected = (
            [(x.name, x.type, x.shape) for x in getattr(each, method)()] for each in (session, theirs)
        )
        assert ours == expected


def test_outputs_are_chosen_by_name_and_belong_to_the_caller(session):
    feed = {"x": normal(1, 3, 5, 5)}
    m, y = session.run(["m", "y"], feed)
    session.run(None, {"x": -feed["x"]})
    for actual, expected in zip((y, m), reference(small(), feed), strict=True):
        assert_close(actual, expected)
        assert actual.flags.c_contiguous and actual.flags.writeable


def test_feeds_of_any_strides_alignment_and_byte_order(session):
    x = normal(2, 3, 4, 5)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    expected = session.run(None, {"x": x})[0]
    for feed in (np.asfortranarray(x), x[::-1].copy()[::-1], unaligned, x.astype(">f4"), x.tolist()):
        np.testing.assert_array_equal(session.run(None, {"x": feed})[0], expected)


def test_concurrent_runs_each_get_their_own_answer(session):
    feeds = [{"x": normal(1, 3, 24 + seed % 2, 24, seed=seed)} for seed in range(8)]
    expected = [reference(small(), feed)[0] for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        for index, results in enumerate(pool.map(lambda feed: session.run(None, feed), feeds * 25)):
            assert_close(results[0], expected[index % 8])


def test_nothing_grows_over_many_runs_or_sizes(session):
    def memory_after(sizes):
        for size in sizes:
            session.run(None, {"x": np.zeros((1, 3, size, 2), np.float32)})
        gc.collect()
        # The interpreter keeps a few thousand attribute names, whoever looked them up.
        (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = memory_after(range(200, 150, -1))
        assert memory_after([*range(150, 50, -1), *[60] * 1000]) < settled + 20_000
    finally:
        tracemalloc.stop()


def test_a_script_for_onnx_runtime_needs_only_its_import_changed():
    source, feed = small(), {"x": normal(1, 3, 4, 4)}
    source.producer_name, source.model_version = "maker", 3
    onnx.helper.set_model_props(source, {"names": "cat, dog"})

    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = 1, 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        providers = [name for name in ort.get_available_providers() if name.startswith("CPU")]
        session = ort.InferenceSession(source.SerializeToString(), sess_options=options, providers=providers)
        about = session.get_modelmeta()
        facts = about.producer_name, about.graph_name, about.version, about.custom_metadata_map
        return facts, session.run(None, feed)[0]

    (our_facts, ours), (their_facts, theirs) = script(uif_native.onnx), script(onnxruntime)
    assert our_facts == their_facts
    assert_close(ours, theirs)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_session_has_its_own_thread_count(tmp_path):
    onnx.save(unary_model("y = Conv(x, w)", w=(64, 64, 3, 3)), tmp_path / "model.onnx")
    script = """if True:
        import os, numpy as np, uif_native as uif, uif_native.onnx as ort
        def workers_after(count):
            session = ort.InferenceSession("model.onnx", ort.SessionOptions(intra_op_num_threads=count))
            session.run(None, {"x": np.ones((1, 64, 60, 60), np.float32)})
            return len(os.listdir("/proc/self/task")) - before
        before = len(os.listdir("/proc/self/task"))
        uif.set_num_threads(4)
        print(workers_after(1), workers_after(3), workers_after(0))
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "2", "3"], done.stderr


@pytest.mark.parametrize("count", [-1, 2.0, 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match=f"intra_op_num_threads.*not {count}"):
        InferenceSession(small(), uif_native.onnx.SessionOptions(count))


def test_a_fed_shape_selects_the_plan():
    source = model("(float[6] x, int64[2] shape) => (float[] y)", "n = Neg(shape) y = Reshape(x, n)")
    session, shape = InferenceSession(source), np.array([-2, -3])
    for _ in range(3):
        assert_agrees(source, {"x": normal(6), "shape": shape}, session=session)
        shape[:] = shape[::-1].copy()


def test_a_very_deep_graph():
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(1500))
    assert_agrees(unary_model(f"v0 = Identity(x) {body} y = Identity(v1500)"), {"x": normal(3)})


def test_a_session_can_be_pickled_and_copied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small(), "m.onnx")
    sources = ("m.onnx", small(), memoryview(small().SerializeToString()))
    sessions = [InferenceSession(source, uif_native.onnx.SessionOptions(1)) for source in sources]
    monkeypatch.chdir(tmp_path.parent)
    for session in sessions:
        for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
            assert_agrees(small(), {"x": normal(1, 3, 4, 4)}, session=twin)


def test_the_back_end_interface():
    x = normal(1, 3, 4, 4)
    assert_close(backend.prepare(small()).run(x)["m"], reference(small(), {"x": x})[1])
    assert backend.run_node(onnx.helper.make_node("Relu", ["a"], ["b"]), [np.float32([-1, 2])])[
        0
    ].tolist() == [0, 2]
    assert backend.is_compatible(small())
    assert not backend.is_compatible(small(), "CUDA") and not backend.is_compatible(unary_model("y = Dot(x)"))


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (
            None,
            {"input": normal(1, 3, 4, 4)},
            ValueError,
            r"inputs are \['x'\], but the feed has \['input'\]",
        ),
        (None, {}, ValueError, r"inputs are \['x'\]"),
        (None, [normal(1, 3, 4, 4)], TypeError, "must be a dict"),
        (None, {"x": np.zeros((1, 3, 4, 4))}, TypeError, r"float32, not float64: use .astype\('float32'\)"),
        (None, {"x": None}, TypeError, "float32, not object"),
        (
            None,
            {"x": normal(3, 4, 4)},
            ValueError,
            r"\['N', 3, 'H', None\], not \[3, 4, 4\]: add a batch axis",
        ),
        (None, {"x": normal(1, 4, 4, 3)}, ValueError, "move the channels"),
        (None, {"x": normal(1, 3, 0, 4)}, ValueError, r"node 'c', given float32\[1, 3, 0, 4\]: the kernel"),
        (["z"], {"x": normal(1, 3, 4, 4)}, ValueError, r"no outputs \['z'\]: it has \['y', 'm'\]"),
        ("y", {"x": normal(1, 3, 4, 4)}, TypeError, r"use \['y'\]"),
    ],
)
def test_a_wrong_feed(session, names, feed, error, message):
    with pytest.raises(error, match=message):
        session.run(names, feed)


def test_everything_unsupported_is_named_at_once():
    body = """
        a = Dot(x) b = Dot(a) c = com.example.Relu(b) d, i = MaxPool<kernel_shape=[1]>(c)
        e = Resize<coordinate_transformation_mode="crop">(d, , s) f = Relu<slope=2>(e)
        j = LpNormalization<p=3>(f) h = Cast<to=14>(i)
        k = Layer(j) y = Softmax<flatten=1>(k)"""
    with pytest.raises(UnsupportedModelError) as caught:
        InferenceSession(unary_model(body, s=(4,)))
    assert str(caught.value).splitlines()[1:] == [
        "  operator Dot (2 times)",
        "  operator com.example.Relu",
        "  Resize with coordinate_transformation_mode='crop'",
        "  Relu with the attribute slope",
        "  LpNormalization with p=3",
        "  type complex64",
        "  operator Layer",
        "  Softmax with the attribute flatten",
    ]


def fixed(body, **constants):
    return model("(float[1,2,4,4] x) => (float[] y)", body, **constants)


def with_dims(dims):
    source = small()
    source.graph.initializer[0].dims[:] = dims
    return source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "not an ONNX model"),
        (b"<html>Not Found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"PK\x03\x04", "export it to ONNX"),
        (unary_model("y = Relu(x)", 5), "opset 5"),
        (unary_model("y = Relu(x)", 99), "opset 99"),
        (unary_model("a = Add(x, y) y = Relu(a)"), "cycle"),
        (unary_model("a = Relu(a) y = Relu(x)"), "cycle: 'a'"),
        (unary_model("y = Relu(ghost)"), "'ghost', which nothing defines"),
        (unary_model("y = Relu(x) y = Tanh(x)"), "'y' twice"),
        (unary_model("y = Add(x)"), r"Add node 'y' has the inputs \['x'\]"),
        (unary_model("y = MaxPool(x)"), "kernel_shape"),
        (unary_model('y = Softmax<axis="last">(x)'), "axis to be given as int"),
        (with_dims([2**40, 2**20]), "tensor 'w'.* GB"),
        (with_dims([8, 3, 3, 300]), r"tensor 'w', declared as float32\[8, 3, 3, 300\]"),
        (with_dims([-1, 3, 3, 3]), "negative"),
        (model("(float[N,1000000,1000000,1000] x) => (float[] y)", "y = Relu(x)"), "input 'x'.* GB"),
        (fixed("y = ConstantOfShape(s)", s=[2**30, 2**30]), "GB"),
        (fixed("y = Expand(x, s)", s=[2**50, 1, 1, 1, 1]), "GB"),
        (fixed("y = Resize(x, , s)", s=[1, 1, 1e12, 1]), "GB"),
        (fixed("y = Pad(x, s)", s=[0, 0, 0, 2**50, 0, 0, 0, 0]), "GB"),
        (fixed("y = Conv<strides=[0,1]>(x, w)", w=(2, 2, 1, 1)), r"strides=\[0, 1\]"),
        (fixed("y = Conv(x, w)", w=(2, 3, 1, 1)), "3 input channels, not 2"),
        (fixed("y = Conv(x, w, b)", w=(2, 2, 1, 1), b=(3,)), r"bias of shape \(3,\)"),
        (fixed("y = Reshape(x, s)", s=[5, -1]), "cannot reshape"),
        (fixed("y = Transpose<perm=[0,0,1,2]>(x)"), "not an order"),
        (fixed("y = Gather<axis=1>(x, s)", s=2), "index 2 is out of range for axis 1"),
        (fixed("y = Reshape(x, s)", s=[0, 0, 0, 0, 0]), "an axis that the input lacks"),
        (fixed("y = Tile(x, s)", s=[2]), r"repeats=\[2\] must have 4"),
        (fixed("y = Slice(x, s, e)", s=[0, 0], e=[1]), r"ends=\[1\].* equally long"),
        (fixed("d = Cast<to=7>(s) e = Tanh(d) y = CastLike(e, x)", s=(2,)), r"^Tanh node 'e', given int64"),
        (
            model("(bool[N,3,H,W] x) => (bool[] y)", 'y = Resize<mode="linear">(x, , s)', s=[1, 1, 2.0, 2]),
            "cannot blend values of bool",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_refused_at_load(source, message):
    with pytest.raises(ValueError, match=message):
        InferenceSession(source)


def test_a_model_that_fits_only_some_sizes_loads():
    source = model("(float[N,W] x) => (float[] y)", "y = MatMul(x, w)", w=(5, 2))
    assert_agrees(source, {"x": normal(3, 5)})


def test_a_model_cut_off_anywhere_is_refused():
    source = small()
    del source.opset_import[1:]
    data = source.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            InferenceSession(data[:length])


def test_a_model_with_changed_bytes_runs_or_gets_an_error():
    body = """
        p = Pad(x, s) c = Conv<strides=[2,1], group=1>(p, w)
        m = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(c)
        j = Concat<axis=1>(m, m) t = Transpose<perm=[0,2,3,1]>(j) y = Softmax<axis=2>(t)"""
    data = fixed(body, s=[0, 0, 1, 1, 0, 0, 1, 1], w=(1, 2, 1, 1)).SerializeToString()
    rng, ran, feed = np.random.default_rng(0), 0, {"x": normal(1, 2, 4, 4)}
    for _ in range(600):
        changed = bytearray(data)
        changed[rng.integers(len(data))] = rng.choice([0, 1, 2, 7, 255])
        try:
            session = InferenceSession(changed)
            # A changed pad can ask, quite validly, for gigabytes.
            if all(math.prod(x.shape or [1e7]) < 1e7 for x in session._model.outputs):
                ran += len(session.run(None, feed))
        except (ValueError, TypeError) as error:
            assert str(error)
    assert 0 < ran < 600


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(small(), path, save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    return path


def assert_loads(path):
    assert_agrees(small(), {"x": normal(1, 3, 4, 4)}, session=InferenceSession(path))


def test_weight_files_are_found_from_another_folder(saved, monkeypatch):
    monkeypatch.chdir(saved.parent.parent)
    assert_loads("model/m.onnx")


def test_a_download_cache_of_links(saved, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in saved.parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert_loads(tmp_path / "snapshot" / "m.onnx")


def test_a_missing_or_damaged_weight_file(saved):
    data = saved.with_name("m.onnx.data")
    with pytest.raises(ValueError, match="give the model's path"):
        InferenceSession(saved.read_bytes())
    for content, message in ((data.read_bytes()[:-1], "truncated"), (b"version https://git-lfs", "LFS")):
        data.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            InferenceSession(saved)
    data.unlink()
    with pytest.raises(FileNotFoundError, match=r"m\.onnx\.data"):
        InferenceSession(saved)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_a_weight_file_outside_the_folder(saved, tmp_path, how):
    outside = saved.with_name("m.onnx.data").rename(tmp_path / "outside")
    saved.with_name("link").symlink_to(outside)
    source = onnx.load(saved, load_external_data=False)
    location = {"relative": "../outside", "absolute": str(outside), "link": "link"}[how]
    source.graph.initializer[0].external_data[0].value = location
    saved.write_bytes(source.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        InferenceSession(saved)
