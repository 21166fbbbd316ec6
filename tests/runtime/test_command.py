"""The report, and the command that prints it."""

import json
import re
import sys

import pytest

import uif_native as uif
from uif_native import _cli
from uif_native._cli import bench
from uif_native._core import runtime

from .support import linux_only, run, x86_only
from .test_detection import SKYLAKE_X, machine, on_macos


@pytest.fixture
def unknown_machine(monkeypatch):
    def give_up():
        raise Exception("py-cpuinfo does not know this machine")

    monkeypatch.setattr("cpuinfo.get_cpu_info", give_up)
    monkeypatch.setattr(runtime, "detect_caches", lambda: (0, 0, 0))
    monkeypatch.setenv("COLUMNS", "200")


def test_the_json_report_without_numpy(tmp_path, monkeypatch):
    (tmp_path / "pyopencl.py").write_text("raise ModuleNotFoundError(name='pyopencl')")  # It imports NumPy.
    monkeypatch.chdir(tmp_path)
    command = (sys.executable, "-X", "importtime", "-m", "uif_native.cpuinfo", "--json")
    result = run(*command, UIF_NATIVE_VARIANT="baseline", OMP_NUM_THREADS=3)
    report = json.loads(result.stdout)
    assert "uif_native._core" in result.stderr and "numpy" not in result.stderr
    assert (report["variant"], report["variant_source"]) == ("baseline", "UIF_NATIVE_VARIANT")
    assert (report["threads"], report["threads_source"]) == (3, "OMP_NUM_THREADS")
    assert report["variants"] == list(uif.variants())
    assert sorted([*report["variants"], *report["unusable_variants"]]) == sorted(report["build"]["variants"])


def test_the_report_on_a_machine_that_says_nothing_of_itself(unknown_machine, capsys):
    assert _cli.main(["cpuinfo"]) == 0
    text = capsys.readouterr().out
    assert re.search(rf"\b{uif.variant()} +CHOSEN", text)
    assert "L1 unknown" in text
    assert re.findall(r"^\w+", text, re.M) == [
        "CPU",
        "Caches",
        "Features",
        "Variants",
        "Threads",
        "GPU",
        "OpenCL",
        "Build",
    ]


@x86_only
def test_the_report_says_when_the_operating_system_has_avx512_off(unknown_machine, monkeypatch, capsys):
    monkeypatch.setattr(runtime, "read_cpu", lambda: machine(SKYLAKE_X, xcr0=0x7))
    _cli.main(["cpuinfo"])
    assert re.search(
        r"avx512 +unusable: the operating system has turned off avx512f", capsys.readouterr().out
    )


@x86_only
@linux_only
def test_the_report_says_why_an_old_macos_gets_no_avx512(unknown_machine, probe_as, monkeypatch, capsys):
    monkeypatch.setattr(runtime, "read_cpu", lambda: on_macos(probe_as, "21.2.0"))
    _cli.main(["cpuinfo"])
    assert re.search(r"avx512 +unusable: macOS before 12\.2 can corrupt", capsys.readouterr().out)


def test_bench_has_a_column_for_each_variant_and_fits_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(
        bench, "_workloads", lambda precision: [bench._convolution(precision, 2, 1024, 16, 1)]
    )
    monkeypatch.setattr(uif, "devices", lambda: ("cpu",))
    assert _cli.main(["bench", "--seconds", "0.01"]) == 0
    headings, row = capsys.readouterr().out.splitlines()[2:4]
    assert headings.split() == [*uif.variants(), "NumPy", "speed-up"]
    assert len(headings) == len(row) <= 120


def test_version_and_usage():
    assert run(sys.executable, "-m", "uif_native", "--version").stdout == f"uif-native {uif.__version__}\n"
    bare = run(sys.executable, "-m", "uif_native", check=False)
    assert bare.returncode == 2
    assert all(name in bare.stderr for name in ("cpuinfo", "bench", "audit", "run"))


@pytest.mark.parametrize(
    ("arguments", "variable", "value"),
    [
        (["-m", "uif_native", "cpuinfo"], "UIF_NATIVE_VARIANT", "avx3"),
        (["-B", "-muif_native.cpuinfo"], "UIF_NATIVE_VARIANT", "avx3"),
        (["uif-native", "run", "model.onnx"], "UIF_NATIVE_VARIANT", "avx3"),
        (["uif-native", "--version"], "UIF_NATIVE_NUM_THREADS", "many"),
        (["uif-native", "bench"], "UIF_NATIVE_PRECISION", "exact"),
    ],
)
def test_a_wrong_variable_is_one_line_from_any_command(arguments, variable, value, tmp_path):
    script = tmp_path / "uif-native"  # As an installer writes it.
    script.write_text("import sys\nfrom uif_native._cli import main\nsys.exit(main())")
    words = [script if word == script.name else word for word in arguments]
    result = run(sys.executable, *words, check=False, **{variable: value})
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and line.startswith(f"uif-native: {variable}") and value in line


def test_bench_takes_a_precision(monkeypatch, capsys):
    layers, make = [], uif.Conv2d
    monkeypatch.setattr(uif, "Conv2d", lambda *a, **options: layers.append(make(*a, **options)) or layers[-1])
    monkeypatch.setattr(bench, "_workloads", lambda precision: [bench._convolution(precision, 28, 32, 32, 3)])
    assert _cli.main(["bench", "--seconds", "0.01", "--precision", "strict", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["precision"] == "strict"
    assert {layer.plan((1, 28, 28, 32)).algorithm for layer in layers} == {"indirect"}
