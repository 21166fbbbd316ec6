"""The OpenCL back end, on runtimes for CPUs. See docs/opencl.md."""

from __future__ import annotations

import tempfile
from pathlib import Path

import nox

from . import _conda
from ._tools import HOST, ROOT, environment, extras, require

PYOPENCL = "pyopencl==2026.1.4"
INTEL = ["intel-opencl-rt==2026.2.0", "intel-cmplr-lib-rt==2026.2.0"]
TESTS = ROOT / "tests/gpu"
QUICK_TESTS = (
    "proof_opencl or need_no_step or (in_float16 and asked) or (test_products and float32) or right_hand"
)


def _debian_pocl(session: nox.Session) -> str:
    registered = Path("/etc/OpenCL/vendors/pocl.icd")
    if not registered.exists():
        session.error("PoCL was not found; on Debian, run: apt-get install pocl-opencl-icd")
    return registered.read_text()


def _intel(session: nox.Session) -> str:
    return str(environment(session, "intel-opencl", *INTEL).parent / "lib/libintelocl.so")


def _new_pocl(session: nox.Session) -> str:
    return (_conda.create(session, "pocl", "pocl-cpu=7.1") / "etc/OpenCL/vendors/pocl.icd").read_text()


def run_on(session: nox.Session, library: str, path: str, *arguments: str | Path) -> None:
    """Runs Python with that runtime alone, and with `path` as UIF_NATIVE_OPENCL_PATH."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runtime.icd").write_text(library)
        settings = {"OCL_ICD_VENDORS": folder, "UIF_NATIVE_CACHE": folder, "UIF_NATIVE_OPENCL_PATH": path}
        others = {"UIF_NATIVE_TEST_GPU": "opencl:0", "PYTHONPATH": None, "ORT_DISABLE_TELEMETRY": "1"}
        session.run("python", *arguments, env={**settings, **others})


def prove(session: nox.Session, is_quick: bool) -> None:
    """In an environment that has the wheel and the tools of `models`."""
    session.install(PYOPENCL, "pyelftools", "msgpack", *extras("serve"))
    session.chdir(ROOT)
    pytest = ["-m", "pytest", "-q"]
    tests = [*sorted(TESTS.glob("test_*.py")), TESTS / "proof_opencl.py"]
    chosen = ["-k", f"({QUICK_TESTS}) and not same_bits" if is_quick else "not test_hip"]
    runtimes = [_debian_pocl(session), *([_intel(session)] if HOST == "x86_64" else [])]
    # Left to itself, Intel's runtime would take subgroups for none of these small products.
    for library, path in zip(runtimes, ("", "subgroups"), strict=False):
        run_on(session, library, path, *pytest, *tests, *chosen)
        run_on(session, library, "", "-m", "benchmarks.opencl", "--quick", "--seconds", "0.1")
    if not is_quick:
        full_size = TESTS / "proof_full_size.py"
        for library, path in ((runtimes[0], ""), (runtimes[-1], ""), (runtimes[-1], "subgroups")):
            run_on(session, library, path, *pytest, full_size)
        run_on(session, _new_pocl(session), "subgroups", *pytest, full_size, "-k", "default")
    require(session, "oclgrind", "oclgrind")
    if HOST == "x86_64":
        require(session, "ocloc", "intel-opencl-icd")
    left_out = ["most"] * is_quick + ["intels_compiler"] * (HOST != "x86_64")
    chosen = ["-k", " and ".join(f"not {name}" for name in left_out)]
    run_on(session, runtimes[0], "", *pytest, TESTS / "proof_opencl_tools.py", *chosen)


def race(session: nox.Session) -> None:
    session.install(PYOPENCL)
    session.chdir(ROOT)
    for library in (_debian_pocl(session), _intel(session)):
        run_on(session, library, "", "-m", "benchmarks.opencl")
