"""A script written for release 50d3e85, which uses every command, flag, JSON field and variable.

The fields that describe a GPU are read in tests/gpu, which has an emulated one.
"""

import json
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import uif_native as uif

from .samples import classifier, classify, numbers

CPUINFO = {
    "": "variant variant_source variants unusable_variants threads threads_source cpu gpu build",
    "cpu": "name vendor architecture logical_cpus cache_bytes features",
    "cpu.cache_bytes": "l1 l2 l3",
    "gpu": "status runtime architectures devices reason",
    "build": "version compiler type python variants",
}
BENCH = {"": "variant threads cpu gpu", "cpu": "workload numpy_gflops gflops", "cpu.gflops": "baseline"}
RUN = {
    "": "model variant threads runs profile",
    "runs.inputs": "name file preprocessing",
    "runs.outputs": "name shape dtype min max not_finite top",
    "runs.outputs.top": "index label score probability",
    "profile": "name operator algorithm milliseconds gflops",
}
TRACE = {
    "": "displayTimeUnit",
    "traceEvents": "name cat ph ts dur pid tid",
    "traceEvents.args": RUN["profile"],
}
AUDIT = {
    "": "passed input baseline",
    "libraries": "name status needs compiled_for has_cpu_check stripped code_bytes decoded_bytes",
    "libraries.instruction_sets.AVX2": "instructions functions",
    "libraries.functions": "name address status instruction_sets instruction instruction_address path",
    "skipped": "name reason",
    "runs": "cpu level meets_baseline outcome message",
    "runs.crash": "library function address instruction instruction_sets",
}


def assert_fields(report, fields):
    """Of a list, the first entry is looked at."""
    for path, names in fields.items():
        value = report
        for key in filter(None, path.split(".")):
            value = value[key]
            while isinstance(value, list):
                value = value[0]
        assert set(names.split()) <= value.keys(), path


def command(*arguments, module="uif_native", status=0, **variables):
    ours = ("UIF_NATIVE_", "OMP_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    line = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(line, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def need(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {program}")


def test_version():
    assert command("--version").split() == ["uif-native", uif.__version__]


def test_cpuinfo_and_the_variables(tmp_path):
    library = str(tmp_path / "libamdhip64.so")
    variables = {"UIF_NATIVE_VARIANT": "baseline", "UIF_NATIVE_NUM_THREADS": "3", "OMP_NUM_THREADS": "2"}
    report = command("cpuinfo", "--json", UIF_NATIVE_HIP_LIBRARY=library, **variables)
    assert_fields(report, CPUINFO)
    assert (report["variant"], report["variant_source"]) == ("baseline", "UIF_NATIVE_VARIANT")
    assert (report["threads"], report["threads_source"]) == (3, "UIF_NATIVE_NUM_THREADS")
    assert report["gpu"]["devices"] == []
    assert library in report["gpu"]["reason"] or not report["gpu"]["architectures"]
    assert "2 (from OMP_NUM_THREADS)" in command(module="uif_native.cpuinfo", OMP_NUM_THREADS="2")


def test_bench():
    report = command("bench", "--seconds", 0.01, "--json")
    assert_fields(report, BENCH)
    assert all(row["gflops"][report["variant"]] > 0 for row in report["cpu"])


@pytest.fixture
def model(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_run_on_an_array(model, tmp_path):
    x, labels, trace, output = (tmp_path / name for name in ("x.npy", "labels.txt", "trace.json", "y.npz"))
    np.save(x, numbers(1, 3, 4, 5))
    labels.write_text("a\nb\nc\nd\n")
    options = ("--top", 2, "--labels", labels, "--threads", 3, "--profile", "--repeats", 2, "--trace", trace)
    report = command("run", model, f"x={x}", "--output", output, *options, "--json")
    assert_fields(report, RUN)
    assert_fields(json.loads(trace.read_text()), TRACE)
    expected = classify(np.load(x))
    np.testing.assert_allclose(np.load(output)["y"], expected, atol=1e-6)
    (top,) = report["runs"][0]["outputs"][0]["top"]
    assert [each["label"] for each in top] == ["abcd"[index] for index in np.argsort(-expected[0])[:2]]
    assert report["threads"] == 3


@pytest.mark.parametrize(("fit", "rows"), [(["--stretch"], slice(None)), (["--crop", 1], slice(2, 6))])
def test_run_on_an_image(model, tmp_path, fit, rows):
    pixels = (numbers(8, 6, 3) * 128 + 128).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png")
    kept, mean, std = pixels[rows], [0.1, 0.2, 0.3], [1, 2, 4]
    options = ("--size", f"{len(kept)}x6", "--divisor", 128, "--mean", "0.1,0.2,0.3", "--std", "1,2,4")
    command("run", model, tmp_path / "image.png", *fit, *options, "--bgr", "-o", tmp_path / "y.npy")
    x = ((kept / 128 - mean) / std).transpose(2, 0, 1)[None, ::-1]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), classify(x), atol=1e-5)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux x86-64")
def test_audit(tmp_path):
    need("g++")
    need("qemu-x86_64")
    source, library = tmp_path / "source.cpp", tmp_path / "libsample.so"
    source.write_text('extern "C" void add() { asm volatile("vpaddd %ymm0, %ymm0, %ymm0"); }')
    subprocess.run(["g++", "-shared", "-fPIC", "-march=x86-64", source, "-o", library], check=True)
    (tmp_path / "libstatic.a").write_bytes(b"!<arch>\n")
    code = f"import ctypes; ctypes.CDLL({str(library)!r}).add()"
    options = ("--baseline", "x86-64-v2", "--max-size", 10, "--run", "--command", code, "--timeout", 200)
    report = command("audit", tmp_path, *options, "--json", status=1)
    assert_fields(report, AUDIT)
    assert (report["passed"], report["baseline"]) == (False, "x86-64-v2")
    assert (report["runs"][0]["crash"]["function"], report["runs"][-1]["outcome"]) == ("add", "ok")
    assert_fields(command("audit", tmp_path / "absent.whl", "--json", status=2), {"": "input passed error"})
