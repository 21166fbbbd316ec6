"""Finding GPUs, and their faults: each has a name, leaks nothing, and spares the CPU."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hip_double import ARCHITECTURES, KERNELS, forget_gpus

import uif_native as uif
from uif_native._backends.hip import discovery, runtime

ONES = np.ones((8, 8), "float32")


def multiply(device):
    assert (uif.matmul(ONES, ONES, device=device) == 8).all()


def assert_no_gpu(reason):
    for attempt in (
        lambda: multiply("hip"),
        lambda: uif.to_device(ONES),
        lambda: uif.Linear(ONES, device="hip:0"),
    ):
        with pytest.raises(uif.DeviceError, match=reason):
            attempt()
    assert uif.devices() == ("cpu",)
    with pytest.raises(uif.DeviceError, match=reason):
        raise uif.DeviceError(discovery.report()["reason"])
    multiply("auto")
    multiply("cpu")
    assert isinstance(uif.to_device(ONES, "auto"), np.ndarray)


def test_every_architecture_passes_its_check_and_is_reported(double, gpu):
    assert uif.devices() == ("cpu", *(f"hip:{i}" for i in range(len(ARCHITECTURES))))
    report = discovery.report()
    assert report["status"] == "verified under emulation, not yet run on AMD hardware"
    assert report["runtime"] == {"library": str(double.library), "version": "6.3.42134"}
    assert report["reason"] is None
    assert [row["architecture"] for row in report["devices"]] == list(ARCHITECTURES)
    assert report["devices"][0] == {
        "name": "hip:0",
        "model": "Emulated GPU",
        "architecture": "gfx908",
        "memory_bytes": 2**30,
        "compute_units": 1,
        "usable": True,
        "reason": None,
    }


def test_the_runtime_is_found_by_name_and_only_at_first_use(double, monkeypatch):
    double.plug(monkeypatch, "gfx1030")
    monkeypatch.delenv("UIF_NATIVE_HIP_LIBRARY")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(double.folder))
    script = """
import numpy as np, uif_native as uif
uif.matmul(np.ones(2), np.ones(2)), uif.DeviceArray, uif.DeviceError, uif.to_device
assert "libamdhip64" not in open("/proc/self/maps").read()
kept_until_exit = uif.to_device(np.ones(3, "float32"))
assert uif.devices() == ("cpu", "hip:0")
from uif_native._cli import main
raise SystemExit(main(["cpuinfo"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Emulated GPU (gfx1030" in done.stdout


@pytest.mark.parametrize("version", ["50221153", "70125442"])
def test_hip_5_and_7(double, monkeypatch, tmp_path, version):
    library = double.library
    if version.startswith("5"):
        library = tmp_path / "libamdhip64.so.5"
        double.build_runtime(library, "-DHIP_5")
    double.plug(monkeypatch, "gfx1100", library=library, version=version)
    multiply("hip")
    assert discovery.report()["devices"][0]["memory_bytes"] == 2**30


@pytest.mark.parametrize("name", ["gpu", "cuda:0", "hip:", "hip:-1", "hip:0:1", ""])
def test_an_unknown_device_name(name):
    with pytest.raises(ValueError, match=f"unknown device '{name}'"):
        multiply(name)


def test_a_device_that_is_not_a_string():
    with pytest.raises(TypeError, match="device=0"):
        multiply(0)


def test_no_runtime(code_objects, monkeypatch):
    forget_gpus(monkeypatch)
    monkeypatch.delenv("UIF_NATIVE_HIP_LIBRARY", raising=False)
    monkeypatch.setattr(runtime, "SONAMES", ("libamdhip64.so.absent",))
    assert_no_gpu("no HIP runtime.*install ROCm")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"library": "absent/libamdhip64.so"},
            "UIF_NATIVE_HIP_LIBRARY='absent/libamdhip64.so' cannot be loaded",
        ),
        ({"library": "libm.so.6"}, "not a HIP runtime"),
        ({"version": "40521432"}, "is HIP 4.5.21432"),
        ({"devices": ""}, "no AMD GPU was found.*hipErrorNoDevice"),
        ({"devices": "gfx906"}, "architecture 'gfx906'.*only for gfx908"),
        ({"fail": "hipInit"}, "failed to start"),
        ({"fail": "hipGetDevicePropertiesR0600"}, "describing hip:0 failed"),
        ({"fail": "hipModuleLoadData"}, "loading the kernels on hip:0 failed"),
        ({"fail": "hipModuleLaunchKernel"}, "launching gemm_float32_64 on hip:0 failed"),
        ({"memory": 12000}, "hipErrorOutOfMemory"),
    ],
)
def test_no_usable_gpu(double, monkeypatch, settings, reason):
    double.plug(monkeypatch, "gfx942", **settings)
    before = double.live_allocations(), double.count("live modules")
    assert_no_gpu(reason)
    assert (double.count("live allocations"), double.count("live modules")) == before


def test_a_build_without_kernels(monkeypatch):
    forget_gpus(monkeypatch)
    monkeypatch.setattr(discovery, "code_objects", dict)
    assert_no_gpu("this build has no GPU kernels")


def test_a_truncated_code_object(double, code_objects, monkeypatch, tmp_path):
    (tmp_path / "gfx942.hsaco").write_bytes(code_objects["gfx942"].read_bytes()[:5000])
    double.plug(monkeypatch, "gfx942")
    monkeypatch.setattr(discovery, "code_objects", lambda: {"gfx942": tmp_path / "gfx942.hsaco"})
    assert_no_gpu("is damaged")


def test_an_unusable_gpu_is_passed_over(double, monkeypatch):
    double.plug(monkeypatch, "gfx1036", "gfx1100")
    assert uif.devices() == ("cpu", "hip:1")
    assert uif.to_device(ONES).device == uif.to_device(ONES, "auto").device == "hip:1"
    with pytest.raises(uif.DeviceError, match="gfx1036"):
        multiply("hip:0")
    with pytest.raises(uif.DeviceError, match="there is no hip:2; this machine has hip:0, hip:1"):
        multiply("hip:2")


@pytest.mark.parametrize("function", ["hipMalloc", "hipMemcpy", "hipModuleLaunchKernel", "hipSetDevice"])
def test_a_failed_call(double, gpu, monkeypatch, function):
    multiply(gpu)
    before = double.live_allocations()
    out = np.zeros_like(ONES)
    monkeypatch.setenv("HIP_DOUBLE_FAIL", function)
    with pytest.raises(uif.DeviceError, match=f"{gpu} failed: {function} returned hipErrorLaunchFailure"):
        uif.matmul(ONES, ONES, out=out, device=gpu)
    assert not out.any()
    assert double.calls.hipGetLastError() == 0
    multiply("cpu")
    monkeypatch.delenv("HIP_DOUBLE_FAIL")
    assert double.live_allocations() == before
    multiply(gpu)


def test_running_out_of_memory(double, monkeypatch):
    double.plug(monkeypatch, "gfx1030", memory=2**22)
    multiply("hip")
    before = double.live_allocations()
    column = np.ones((1000, 1), "float32")
    held = uif.to_device(np.ones(2**21, "int8"))
    for rows in (column, column.repeat(2, axis=0)):
        with pytest.raises(uif.DeviceError, match=f"{rows.size * 4000:,} bytes") as raised:
            uif.matmul(rows, column.T, device="hip")
        assert isinstance(raised.value, MemoryError)
    del held, raised
    uif.to_device(np.ones(3 * 2**20, "int8"))  # fits only if the spare blocks make way
    assert double.live_allocations() == before
    multiply("hip")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork(double, gpu):
    x, layer = uif.to_device(ONES, gpu), uif.Linear(ONES, device=gpu)
    child = os.fork()
    if child == 0:
        status = 1
        try:  # the double aborts if it is called at all
            for use in (x.numpy, x.__dlpack__, lambda: layer(ONES)):
                with pytest.raises(uif.DeviceError, match="after fork"):
                    use()
            assert_no_gpu("after fork")
            del x, layer, use
            double.live_allocations()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert (layer(x).numpy() == 8).all()


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("tile_ops.h", "2 * r + lane / 16", "r + lane / 16 * 8"),
        ("gemm.h", "meet();  // every wave has finished with this slab", ""),
    ],
    ids=["wrong lane layout", "missing barrier"],
)
def test_a_planted_fault_is_caught(double, monkeypatch, tmp_path, file, right, wrong):
    sources = shutil.copytree(KERNELS, tmp_path / "kernels")
    text = (sources / file).read_text()
    assert text.count(right) == 1
    (sources / file).write_text(text.replace(right, wrong))
    double.build_kernels(sources, "gfx1100", tmp_path, "-O0")
    double.plug(monkeypatch, "gfx1100", kernels=tmp_path)
    assert_no_gpu("failed its known-answer check")


def test_rocm_is_found_in_a_folder_that_is_named_for_its_release(double, monkeypatch, tmp_path):
    for release in ("core-7.9", "core-7.10"):
        (tmp_path / release / "lib").mkdir(parents=True)
        (tmp_path / release / "lib/libamdhip64.so.double").symlink_to(double.library)
    double.plug(monkeypatch, "gfx1151")
    monkeypatch.delenv("UIF_NATIVE_HIP_LIBRARY")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(runtime, "SONAMES", ("libamdhip64.so.double",))
    multiply("hip")
    assert discovery.report()["runtime"]["library"] == str(tmp_path / "core-7.10/lib/libamdhip64.so.double")
