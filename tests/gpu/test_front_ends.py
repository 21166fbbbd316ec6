"""The ways to ask for a GPU: the commands, the server and ONNX Runtime's provider names."""

import json
import pickle
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.support import assert_close, model, normal

import uif_native as uif
from uif_native import _cli
from uif_native import onnx as ort
from uif_native._backends import opencl
from uif_native._serve.metrics import Metrics
from uif_native._serve.served import Served
from uif_native._serve.settings import Settings

CPU, ROCM, MIGRAPHX = (f"{name}ExecutionProvider" for name in ("CPU", "ROCM", "MIGraphX"))
X, WEIGHTS = normal(2, 8), normal(8, 3)
EXPECTED = np.arctan(X @ WEIGHTS)


@pytest.fixture
def path(tmp_path):
    source = model("(float[N,8] x) => (float[N,3] y)", "h = MatMul(x, w)  y = Atan(h)", w=WEIGHTS)
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "m.onnx"


def test_run_takes_a_device_and_profiles_each_step_where_it_runs(gpu, path, capsys):
    command = ["run", str(path), str(path.with_name("x.npy")), "--device", gpu, "--profile"]
    assert _cli.main([*command, "--json", "-o", str(path.with_name("y.npy"))]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report["device"], *(row["device"] for row in report["profile"])] == [gpu, gpu, "cpu"]
    assert report["profile"][0]["gflops"] > 0
    assert_close(np.load(path.with_name("y.npy")), EXPECTED)
    assert _cli.main([*command, "--precision", "float16"]) == 0
    assert f"runs on {gpu}" in capsys.readouterr().out


def test_bench_races_a_model_on_a_device(gpu, path, capsys):
    assert _cli.main(["bench", str(path), "--device", gpu, "--seconds", "0.01", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["device"] == gpu and report["speed_up"] > 0


@pytest.mark.parametrize("command", ["run", "bench", "serve"])
@pytest.mark.parametrize(
    ("device_name", "message"), [("hip:99", "no hip:99"), ("tpu", "unknown device 'tpu'")]
)
def test_a_missing_device_is_one_line(double, gpu, path, capsys, command, device_name, message):
    assert _cli.main([command, str(path), "--device", device_name]) == 2
    errors = capsys.readouterr().err.strip()
    assert message in errors and "\n" not in errors


def test_the_server_loads_its_models_on_the_device(double, gpu, path):
    served = Served("m", 1, str(path), Settings(device=gpu), Metrics())
    before = double.count("gemm_float32_64")
    assert_close(served.runner._model(X), EXPECTED)
    assert double.count("gemm_float32_64") == before + 1


@pytest.mark.parametrize("provider", [ROCM, MIGRAPHX])
def test_amds_provider_names_mean_hip(double, monkeypatch, path, provider):
    double.plug(monkeypatch, "gfx1036", "gfx1100", "gfx1151")
    assert ort.get_available_providers() == [MIGRAPHX, ROCM, CPU]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first = ort.InferenceSession(path, providers=[provider, CPU])
        second = ort.InferenceSession(
            path, providers=[(provider, {"device_id": 2, "migraphx_fp16_enable": True})]
        )
    assert first.get_providers() == [provider, CPU]
    for session, number, kernel in ((first, "1", "gemm_float32_64"), (second, "2", "gemm_float16_64")):
        for each in (session, pickle.loads(pickle.dumps(session))):
            before = double.count(kernel)
            assert_close(each.run(None, {"x": X})[0], EXPECTED, 1e-2)
            assert double.count(kernel) == before + 1
            assert each.get_provider_options() == {provider: {"device_id": number}, CPU: {}}

    first.set_providers([CPU])
    before = double.count("hipModuleLaunchKernel")
    assert_close(first.run(None, {"x": X})[0], EXPECTED)
    assert first.get_providers() == [CPU] and double.count("hipModuleLaunchKernel") == before
    with pytest.raises(ValueError, match=r"device_id must be .* not 'first'"):
        first.set_providers([provider], [{"device_id": "first"}])


def test_a_call_that_has_left_the_device_holds_up_no_other(double, monkeypatch):
    double.plug(monkeypatch, "gfx1030")
    body = """
        h = Relu(x)  y = Loop(turns, go, h) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
            d = Identity(c)  w = Neg(v) }>
    """
    source = model("(float[2,8] x, int64 turns) => (float[] y)", body, go=True).SerializeToString()
    session, options = ort.InferenceSession(source, providers=[ROCM]), ort.RunOptions()
    launches = double.count("hipModuleLaunchKernel")
    with ThreadPoolExecutor(2) as pool:
        try:
            endless = pool.submit(session.run, None, {"x": X, "turns": np.array(2**62)}, options)
            while double.count("hipModuleLaunchKernel") == launches and not endless.done():
                time.sleep(0.001)
            (y,) = pool.submit(session.run, None, {"x": X, "turns": np.array(2)}).result(timeout=30)
        finally:
            options.terminate = True
    assert_close(y, np.maximum(X, 0))
    assert "terminate flag" in str(endless.exception())


def test_without_a_usable_gpu_those_names_give_a_warning_and_the_cpu(double, monkeypatch, path):
    double.plug(monkeypatch, "gfx906")
    assert ort.get_available_providers() == [CPU]
    with pytest.warns(UserWarning, match=f"uses {CPU}.*architecture 'gfx906'"):
        session = ort.InferenceSession(path, providers=[ROCM])
    assert session.get_providers() == [CPU]
    assert_close(session.run(None, {"x": X})[0], EXPECTED)


def test_auto_gives_a_model_the_first_usable_gpu_or_the_cpu(double, monkeypatch, path):
    for architecture, name in (("gfx1200", "hip:0"), ("gfx906", "cpu")):
        double.plug(monkeypatch, architecture)
        assert uif.load(path, device="auto", precision="float16").plan((2, 8))[0].device == name


def test_opencl_names_its_extra(monkeypatch, path):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setattr(opencl.machine, "__dict__", vars(type(opencl.machine)()))
    with pytest.raises(uif.DeviceError, match=r'pip install ".\[opencl\]"'):
        uif.load(path, device="opencl")
    assert "[opencl]" in opencl.report()["reason"]
