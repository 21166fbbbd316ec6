"""What is particular to OpenCL, on the runtime that OCL_ICD_VENDORS names. `nox -s opencl` tries several."""

import json
import subprocess
import sys

import numpy as np
import pytest
from models.support import assert_close, normal
from numpy.testing import assert_array_equal
from test_models import narrow

import uif_native as uif
from uif_native import _cli
from uif_native._backends import select
from uif_native._backends.gpu.device import Product
from uif_native._backends.opencl import device, discovery, sources, tuning

DEVICE = "opencl:0"
ONES = np.ones((3, 3), "f")


@pytest.fixture
def restart(monkeypatch):
    """Makes the package meet the device as a new process would, with other features or settings."""
    real = device._features

    def start(path="", cache=None, **features):
        monkeypatch.setenv(tuning.VARIABLE, path)
        if cache:
            monkeypatch.setenv("UIF_NATIVE_CACHE", str(cache))
        monkeypatch.setattr(device, "_features", lambda found: real(found)._replace(**features))
        monkeypatch.setattr(discovery.machine, "__dict__", vars(discovery.Machine()))

    return start


@pytest.fixture
def few_tiles(monkeypatch):
    """Compiling them all takes long."""
    real = tuning.candidates
    monkeypatch.setattr(tuning, "candidates", lambda *arguments: real(*arguments)[:2])


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_a_cpu_is_taken_by_name_but_not_by_auto(capsys):
    assert select("opencl").name == DEVICE
    assert select("auto").name == "cpu" and uif.devices() == ("cpu",)
    with pytest.raises(uif.DeviceError, match="there is no opencl:7; this machine has opencl:0"):
        uif.load(narrow("resnet")[0], device="opencl:7")
    assert _cli.main(["cpuinfo", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["opencl"]["devices"]
    assert (row["name"], row["usable"], row["is_gpu"]) == (DEVICE, True, False)
    assert _cli.main(["cpuinfo"]) == 0
    assert f"opencl:0 {row['model']}" in " ".join(capsys.readouterr().out.split())


def test_auto_takes_a_gpu_only_if_it_passes_the_check(restart, few_tiles, monkeypatch):
    restart("plain", is_gpu=True)
    assert uif.to_device(ONES, "auto").device == DEVICE and uif.devices() == ("cpu", DEVICE)
    real = sources.source
    assert real("product").count("sums[r][j] = 0;") == 1
    monkeypatch.setattr(
        sources, "source", lambda name: real(name).replace("sums[r][j] = 0;", "sums[r][j] = r;")
    )
    restart("plain", is_gpu=True)
    assert select("auto").name == "cpu" and uif.devices() == ("cpu",)
    with pytest.raises(uif.DeviceError, match="failed its known-answer check"):
        uif.matmul(ONES, ONES, device=DEVICE)


def test_a_tile_that_does_not_compile_is_passed_over(restart, monkeypatch):
    real = tuning.candidates
    monkeypatch.setattr(
        tuning, "candidates", lambda *given: [real(*given)[0]._replace(width=5), real(*given)[0]]
    )
    restart("plain")
    assert_array_equal(uif.matmul(ONES, ONES, device=DEVICE), 3 * ONES)


def test_a_bad_path_is_named(restart):
    restart("fastest")
    with pytest.raises(uif.DeviceError, match=r"UIF_NATIVE_OPENCL_PATH must be .* not 'fastest'"):
        select(DEVICE)
    restart("subgroups", subgroups=False)
    with pytest.raises(uif.DeviceError, match="lacks cl_intel_subgroups"):
        select(DEVICE)


def test_choices_and_kernels_are_cached_and_a_damaged_cache_is_rebuilt(
    restart, few_tiles, monkeypatch, tmp_path
):
    a, b = normal(150, 140), normal(140, 130)
    timed, programs = spy(monkeypatch, tuning.Tuner, "_fastest"), spy(monkeypatch, device.cl, "Program")

    def multiply():
        """Whether a new process would tune, and whether it would compile."""
        restart("plain", tmp_path)
        timed.clear(), programs.clear()
        assert_close(uif.matmul(a, b, device=DEVICE), a @ b)
        return bool(timed), any(isinstance(arguments[1], str) for arguments in programs)

    assert [multiply(), multiply()] == [(True, True), (False, False)]
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert sorted(path.suffix for path in files) == [".binary", ".binary", ".tile"]
    for path, damage in zip(files, (lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b""), strict=True):
        path.write_bytes(damage(path.read_bytes()))
    assert [multiply(), multiply()] == [(True, True), (False, False)]

    monkeypatch.setattr(device.cl.Device, "driver_version", "another")
    assert multiply() == (True, True)


def test_a_cache_that_cannot_be_written_is_done_without(restart, tmp_path):
    (tmp_path / "file").touch()
    restart("plain", tmp_path / "file")
    assert_array_equal(uif.matmul(ONES, ONES, device=DEVICE), 3 * ONES)


@pytest.mark.parametrize("slow", [0, 1])
def test_the_tuner_takes_the_tile_that_it_finds_faster(restart, few_tiles, monkeypatch, tmp_path, slow):
    restart("plain", tmp_path)
    gpu = select(DEVICE).gpu
    kernels = [tile.product("float32", False) for tile in gpu._tuner._tiles]
    entry, real, clock = None, gpu.play, [0.0]

    def play(calls):
        clock[0] += 0.02 if calls[0][0] is entry else 0.01
        real(calls)

    gpu._tuner._fault(kernels[slow], "float32")
    entry = gpu._entries["product", kernels[slow].options]
    monkeypatch.setattr(gpu, "play", play)
    monkeypatch.setattr(tuning, "perf_counter", lambda: clock[0])
    assert gpu.product_kernel(Product("gemm", "float32", 1, 256, 256, 256)) == kernels[1 - slow]


def test_every_tile_gives_the_same_bits(monkeypatch):
    gpu, x, weights = select(DEVICE).gpu, normal(2, 21, 5, 7), normal(70, 21, 3, 2)
    layer = uif.Conv2d(weights, normal(70), padding=1, activation="relu", device=DEVICE)
    results = []
    for tile in gpu._tuner._tiles:
        monkeypatch.setattr(gpu, "product_kernel", lambda product, tile=tile: tile.product("float32", False))
        results.append(layer(x, residual=normal(2, 70, 5, 8)))
        assert_array_equal(results[-1], results[0])
    assert len(results) >= 3


def test_a_gpu_uses_subgroups_and_half_arithmetic_where_they_are_offered(restart):
    restart(is_gpu=True)
    (source, inputs), extensions = narrow("resnet"), device.all_devices()[0].extensions.split()
    for precision in ("default", "float16"):
        plan = uif.load(source, device=DEVICE, precision=precision).plan(*inputs(1, 17))
        details = {step.algorithm for step in plan if "gemm" in step.algorithm}
        assert {"half" in x for x in details} == {precision == "float16" and "cl_khr_fp16" in extensions}
        assert {"subgroups" in x for x in details} == {"cl_intel_subgroups" in extensions}


def test_half_arithmetic_overflows_only_where_the_sum_does():
    a = np.array([[300, 300, 2], [300, 300, np.inf], [1, 2, 3]], np.float16)
    b = np.array([[300, 1], [-300, 1], [1, 1]], np.float16)
    assert_array_equal(uif.matmul(a, b, device=DEVICE, precision="fast"), [[2, 602], [np.inf] * 2, [-297, 6]])


@pytest.mark.parametrize(("name", "launches"), [("resnet", 15), ("mobilenet", 9)])
def test_no_layout_is_converted_between_the_first_layer_and_the_last(monkeypatch, name, launches):
    (source, inputs), gpu = narrow(name), select(DEVICE).gpu
    loaded = uif.load(source, device=DEVICE)
    loaded(*inputs(1, 20))
    played, written, read = (spy(monkeypatch, gpu, method) for method in ("play", "write", "read"))
    loaded(*inputs(1, 20))
    kernels = [entry.function_name for (calls,) in played for entry, _ in calls]
    assert len(kernels) == launches and "elementwise" not in kernels
    assert (len(written), len(read)) == (1, 1)


def test_an_array_is_not_shared_and_not_mistaken_for_another_devices():
    x = uif.to_device(ONES, DEVICE)
    with pytest.raises(BufferError, match=r"\.numpy\(\)"):
        x.__dlpack__()
    with pytest.raises(TypeError, match="device="):
        uif.matmul(x, x)


def test_fork_and_exit():
    script = """
import os, numpy as np, uif_native as uif
x = uif.to_device(np.ones((3, 3), "f"), "opencl")
layer = uif.Linear(np.ones((3, 3), "f"), device="opencl")
if not os.fork():
    for use in (x.numpy, lambda: layer(x), lambda: uif.to_device(x.shape, "opencl")):
        try:
            use()
        except uif.DeviceError as error:
            print("after fork" in str(error), flush=True)
    os._exit(0)
os.wait()
still_running = layer(x)
"""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["True"] * 3, "")
