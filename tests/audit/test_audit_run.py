"""`--run`, under QEMU."""

import shutil

import pytest

pytestmark = pytest.mark.usefixtures("qemu", "gcc")


@pytest.fixture
def only_on(monkeypatch):
    """Shortens the ladder, since each CPU takes a second."""
    from uif_native._wheels.audit import emulate

    return lambda *cpus: monkeypatch.setattr(emulate, "LADDER", {cpu: emulate.LADDER[cpu] for cpu in cpus})


def outcomes(report):
    return {run["cpu"]: run["outcome"] for run in report["runs"]}


def test_a_crash_at_import_is_located(audit, build, wheel):
    path = wheel({"pkg/__init__.py": "", "pkg/fixture.so": build("faults.cpp", "-DSTATIC_INITIALISER")})
    report = audit(path, "--run")
    assert outcomes(report) == dict.fromkeys(["qemu64", "core2duo", "Nehalem", "SandyBridge"], "crash") | {
        "Haswell": "ok"
    }
    old, newer = report["runs"][0]["crash"], report["runs"][3]["crash"]
    assert old["library"] == "pkg/fixture.so"
    assert "fast_sum" in old["function"]
    assert old["instruction"].startswith("v")
    assert newer["instruction_sets"] == ["AVX2"]


def test_a_command_finds_what_the_static_audit_cannot(audit, from_source, only_on):
    only_on("SandyBridge")
    wrong_check = """static long deposit(long n) { asm("pdep %0, %0, %0" : "+r"(n)); return n; }
        extern "C" long run(long n) { return __builtin_cpu_supports("avx") ? deposit(n) : n; }"""
    path = from_source(wrong_check, "-s")
    code = f"import ctypes; ctypes.CDLL({str(path)!r}).run(1)"
    assert audit(path, "--run")["passed"]
    report = audit(path, "--run", "--command", code)
    assert not report["passed"]
    assert report["runs"][0]["crash"]["function"] == "run"
    assert report["runs"][0]["crash"]["instruction_sets"] == ["BMI2"]
    assert audit(path, "--run", "--command", code, "--baseline", "x86-64-v3")["passed"]


def test_a_dependency_is_blamed_for_its_own_crash(audit, build, wheel, only_on):
    only_on("Nehalem")
    dependency = wheel(
        {"other/fixture.so": build("faults.cpp", "-DAT_IMPORT", "-DUNRELATED_CHECK", "-O2")}, name="other"
    )
    members = {
        "pkg/__init__.py": "import other.fixture",
        "pkg/fixture.so": build("dispatch.cpp", "-DTABLE", "-O2"),
    }
    report = audit(wheel(members, requires=f"Requires-Dist: other @ {dependency.as_uri()}\n"), "--run")
    assert report["passed"]
    assert outcomes(report) == {"Nehalem": "dependency-crash"}
    assert report["runs"][0]["crash"]["library"] == "other/fixture.so"


@pytest.mark.parametrize(("leaks", "outcome"), [(True, "crash"), (False, "ok")])
def test_the_leak_fixture_really_crashes(audit, gcc, only_on, tmp_path, leaks, outcome):
    only_on("Nehalem")
    objects = [
        gcc("leak_variant.cpp", "-mavx2", name="variant.o"),
        gcc("leak_main.cpp", "-DPOINTER", name="main.o"),
    ]
    (tmp_path / "check.py").write_text("import fixture; assert fixture.run(50) == 1800")
    report = audit(
        gcc(*objects[:: 1 if leaks else -1]), "--run", "--command", f"python {tmp_path / 'check.py'}"
    )
    assert outcomes(report) == {"Nehalem": outcome}
    if leaks:
        assert report["runs"][0]["crash"]["function"] == report["libraries"][0]["functions"][0]["name"]


def test_a_refusal_is_not_a_crash(command, build, only_on):
    only_on("Nehalem", "Haswell")
    path = build("dispatch.cpp", "-DREFUSAL", "-O2")
    status, output, _ = command(path, "--run", "--command", "python -c 'import fixture; fixture.run(1)'")
    assert status == 0
    assert "exit status 3" in output
    assert "did not finish on Nehalem" in output


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["--command", "import absent"], "No module named 'absent'"),
        (["--command", "while True: pass", "--timeout", "0.2"], "still running after 0.2 s"),
        (["--command", "import os"], "loaded none of the audited libraries"),
        (["--command", "env python -c 'import fixture'"], "loaded none of the audited libraries"),
        (["--command", "no-such-program --flag x"], "neither a program on the PATH nor Python code"),
    ],
)
def test_a_run_that_proves_nothing_is_no_pass(command, build, only_on, arguments, saying):
    only_on("Haswell")
    status, _, errors = command(build("dispatch.cpp", "-DTABLE", "-O2"), "--run", *arguments)
    assert status == 2
    assert saying in errors


def test_a_program_is_run_itself(audit, from_source, only_on):
    only_on("qemu64")
    path = from_source("int main() {}", name="tool")
    assert outcomes(audit(path, "--run", "--command", path)) == {"qemu64": "ok"}


def test_without_qemu(command, wheel, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    status, _, errors = command(wheel({}), "--run")
    assert status == 2
    assert "install the qemu-user package" in errors
