"""The built wheel on CPUs that QEMU emulates. `nox -s old_cpus` prepares it and runs this file."""

import json
import os
import subprocess
from pathlib import Path

import pytest

MACHINE = json.loads(os.environ["UIF_EMULATED"])
SMOKE = Path(__file__).resolve().parents[1] / "wheel/smoke.py"

LADDER = {
    "qemu64": "baseline",
    "core2duo": "baseline",
    "Opteron_G3": "baseline",
    "Nehalem": "baseline",
    "SandyBridge": "baseline",  # AVX, but not AVX2
    "Opteron_G5": "baseline",  # FMA, but not AVX2
    "Haswell,-xsave": "baseline",  # the operating system cannot save AVX registers
    "Haswell,-fma": "baseline",
    "Haswell,-f16c": "baseline",
    "Haswell": "avx2",
    "Haswell,model=250": "avx2",  # a model that nobody has heard of
    "EPYC-Rome": "avx2",
}


def python_on(cpu, *arguments, **variables):
    # The emulated machine inherits nothing that describes this one.
    env = {
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        "PYTHONPATH": MACHINE["site"],
        **variables,
    }
    command = [*MACHINE["qemu"], "-cpu", cpu, MACHINE["python"], "-S", *arguments]
    return subprocess.run(command, env=env, cwd=MACHINE["site"], capture_output=True, text=True, timeout=600)


def json_from(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize(("cpu", "variant"), LADDER.items())
def test_chooses_the_right_variant_and_computes(cpu, variant):
    usable = ["baseline"] if variant == "baseline" else ["baseline", "avx2"]
    assert json_from(python_on(cpu, SMOKE)) == {"variant": variant, "passed": usable}


def test_report_describes_the_emulated_cpu_and_not_the_host():
    report = json_from(python_on("qemu64", "-m", "uif_native.cpuinfo", "--json"))
    assert report["variant"] == "baseline"


def test_import_does_not_load_numpy():
    code = "import json, sys, uif_native; print(json.dumps([uif_native.variant(), 'numpy' in sys.modules]))"
    assert json_from(python_on("qemu64", "-c", code)) == ["baseline", False]


@pytest.mark.parametrize(
    ("cpu", "variant", "missing"), [("Haswell,-fma", "avx2", "fma"), ("Haswell", "avx512", "avx512f")]
)
def test_asking_for_a_variant_that_cannot_run_is_an_error_and_not_a_crash(cpu, variant, missing):
    process = python_on(cpu, "-c", "import uif_native; uif_native.variant()", UIF_NATIVE_VARIANT=variant)
    assert process.returncode == 1
    assert missing in process.stderr.splitlines()[-1].lower()
