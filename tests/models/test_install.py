"""Standing in for `onnxruntime`. An installation lasts as long as its process, so each test starts one."""

import os
import site
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import onnxruntime
import pytest

import uif_native

from .support import model
from .test_interface import two_outputs

PRELUDE = """
import importlib.metadata, importlib.util, sys, warnings
import numpy as np
import uif_native.onnx as ours

X = np.float32([[1, -2]])

def failure(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error

def is_real_loaded():
    return ours._real._module is not None
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds a model that we run, and one that only ONNX Runtime does."""
    (tmp_path / "plain.onnx").write_bytes(two_outputs())
    # An operator of ONNX Runtime's own, from before ONNX had a standard for it.
    body = "a = Affine<alpha=2.0, beta=1.0>(x) y = Add(a, w)"
    refused = model("(float[N,2] x) => (float[N,2] y)", body, opset=9, w=[10.0, 20.0])
    onnx.helper.set_model_props(refused, {"names": "cat, dog"})
    onnx.save(refused, tmp_path / "refused.onnx")

    def run(*arguments, script=None, status=0, **variables):
        if script:
            (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(script))
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


def path_without_onnxruntime(folder):
    """For `python -S`: links to all of the installed packages but that one."""
    folder.mkdir()
    for packages in {*site.getsitepackages(), str(Path(onnxruntime.__file__).parents[1])}:
        for entry in Path(packages).glob("*"):
            if not entry.name.startswith("onnxruntime") and not (folder / entry.name).exists():
                (folder / entry.name).symlink_to(entry)
    home = Path(uif_native.__file__).parent
    if not (folder / home.name).exists():
        (folder / home.name).symlink_to(home)
    return str(folder)


STANDS_IN = """
    import onnxruntime, onnxruntime.capi._pybind_state as state
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions

    assert InferenceSession is onnxruntime.InferenceSession is ours.InferenceSession
    assert SessionOptions is ours.SessionOptions and state.InvalidArgument is InvalidArgument
    assert importlib.util.find_spec("onnxruntime").name == onnxruntime.__name__ == "onnxruntime"
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == ours.__version__
    session = InferenceSession("plain.onnx")
    assert session.run(["z"], {"x": X})[0].tolist() == [[-1, 2]]
    assert isinstance(failure(session.run, None, {"x": X[0]}), InvalidArgument)
    assert isinstance(failure(InferenceSession, "refused.onnx"), ours.UnsupportedModelError)
"""


def test_where_onnx_runtime_is_not_installed(python, tmp_path):
    script = f"""
    assert importlib.util.find_spec("onnxruntime") is None
    ours.install()
    {STANDS_IN}
    for statement in ("import onnxruntime.quantization", "from onnxruntime import transformers"):
        error = failure(exec, statement)
        assert isinstance(error, ImportError) and "pip install onnxruntime" in str(error), error
    """
    python("-S", "script.py", script=script, PYTHONPATH=path_without_onnxruntime(tmp_path / "packages"))


def test_where_it_is_installed_it_is_not_loaded_and_its_tools_work(python):
    script = f"""
    first = sys.path[0]
    ours.install()
    import onnxruntime as before
    ours.install(fallback=False)
    {STANDS_IN}
    assert onnxruntime is before and sys.path[0] == first and len(set(sys.path)) == len(sys.path)
    assert "onnx" not in sys.modules

    options = SessionOptions(intra_op_num_threads=-1)
    assert InferenceSession("plain.onnx", options).run(["y"], {{"x": X}})[0].tolist() == [[1, 0]]
    import onnxruntime.backend
    assert onnxruntime.backend.run("plain.onnx", X)[1].tolist() == [[-1, 2]]
    from onnxruntime.datasets import get_example
    assert InferenceSession(get_example("sigmoid.onnx")).get_outputs()[0].shape == [3, 4, 5]
    assert not is_real_loaded()

    from onnxruntime.capi._pybind_state import quantize_matmul_4bits
    assert callable(quantize_matmul_4bits) and sys.modules["onnxruntime"] is before
    """
    python("script.py", script=script)


def test_where_it_is_already_imported(python):
    script = f"""
    import onnxruntime as real, onnxruntime.datasets as tool
    ours.install(fallback=False)
    {STANDS_IN}
    assert onnxruntime.datasets is tool and real.InferenceSession is not InferenceSession
    assert InferenceSession("plain.onnx", real.SessionOptions()).get_providers() == ["CPUExecutionProvider"]
    ours.install(fallback=True)
    assert InferenceSession("refused.onnx").run(None, {{"x": X}})[0].tolist() == [[13, 17]]
    """
    python("script.py", script=script)


def test_a_refused_model_falls_back_with_one_warning(python):
    script = """
    import json, pickle
    ours.install()
    import onnxruntime as ort
    errors = ort.capi.onnxruntime_pybind11_state
    ort.disable_telemetry_events()
    ort.InferenceSession("plain.onnx")
    assert isinstance(failure(ort.InferenceSession, "missing.onnx"), FileNotFoundError)
    assert not is_real_loaded()

    options = ort.SessionOptions()
    options.enable_profiling, options.intra_op_num_threads = True, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("N", 1)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([100, 200])))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = ort.InferenceSession("refused.onnx", options)
        assert session.run(None, {"x": X})[0].tolist() == [[103, 197]]
        assert isinstance(failure(ort.InferenceSession, b"junk"), errors.InvalidProtobuf)
    (warning,) = caught
    assert "refused.onnx" in str(warning.message) and "Affine" in str(warning.message)
    assert warning.filename == __file__
    assert sys.modules["onnxruntime"] is ort and sys.modules[errors.__name__] is errors
    assert isinstance(session, ort.InferenceSession) and session.get_inputs()[0].shape == [1, 2]
    assert session.get_modelmeta().custom_metadata_map == {"names": "cat, dog"}
    assert isinstance(failure(session.run, None, {"x": X[0]}), errors.InvalidArgument)

    x, y = ort.OrtValue.ortvalue_from_numpy(X), np.zeros((1, 2), np.float32)
    assert session.run_with_ort_values(None, {"x": x})[0].numpy().tolist() == [[103, 197]]
    binding, run_options = session.io_binding(), ort.RunOptions()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding, run_options)
    assert y.tolist() == [[103, 197]]
    run_options.terminate = True
    assert isinstance(failure(session.run, None, {"x": x}, run_options), errors.Fail)
    assert "Affine" in {event["args"].get("op_name") for event in json.load(open(session.end_profiling()))}
    assert pickle.loads(pickle.dumps(session)).run(None, {"x": X})[0].tolist() == [[103, 197]]

    ort.InferenceSession("plain.onnx", ort.SessionOptions(optimized_model_filepath="plain.ort"))
    assert ort.InferenceSession("plain.ort").run(["z"], {"x": X})[0].tolist() == [[-1, 2]]
    options = ort.SessionOptions()
    options.register_custom_ops_library("./plain.onnx")
    assert "Failed to load library" in str(failure(ort.InferenceSession, "refused.onnx", options).__cause__)
    ours.install(fallback=False)
    assert ".ort format" in str(failure(ort.InferenceSession, "plain.ort"))
    """
    python("script.py", script=script)


@pytest.mark.parametrize(("method", "flags"), [("spawn", []), ("forkserver", ["--no-fallback"])])
def test_the_command_reaches_a_scripts_workers(python, method, flags):
    if method == "forkserver" and sys.platform == "win32":
        pytest.skip("Windows has no fork server")
    script = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from onnxruntime import InferenceSession

    def work(session):
        is_ours = InferenceSession is ours.InferenceSession
        falls_back = failure(InferenceSession, "refused.onnx") is None
        return is_ours, falls_back, session.run(["z"], {"x": X})[0].tolist()

    if __name__ == "__main__":
        with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
            print(*pool.submit(work, InferenceSession("plain.onnx")).result())
    """
    done = python("-m", "uif_native.onnx", *flags, "script.py", method, script=script)
    assert done.stdout == f"True {not flags} [[-1.0, 2.0]]\n"


@pytest.mark.parametrize("program", [["application/main.py"], ["-m", "application.main"]])
def test_the_command_runs_a_program_as_python_does(python, tmp_path, program):
    (tmp_path / "application").mkdir()
    (tmp_path / "application/main.py").write_text(
        "import os, sys\nprint(__name__, os.path.abspath(__file__), sys.path[0], sys.argv)\nsys.exit(3)"
    )
    arguments = [*program, "--no-fallback", "-h", "--", "-m", "x"]
    assert python("-m", "uif_native.onnx", *arguments, status=3).stdout == python(*arguments, status=3).stdout


def test_the_command_names_a_program_that_is_missing(python):
    assert "no script 'gone.py'" in python("-m", "uif_native.onnx", "gone.py", status=2).stderr
    assert "no module 'gone.main'" in python("-m", "uif_native.onnx", "-m", "gone.main", status=2).stderr
