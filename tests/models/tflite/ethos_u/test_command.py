"""`uif-native export --target ethos-u...`: its report, its options and its errors."""

import csv
import re
import subprocess
import sys

import numpy as np
import pytest
from ethosu.vela.architecture_features import Accelerator

from uif_native._cli.ethos_u import TARGETS

from ...support import model, normal
from ..building import Fed, Spec, levels, single
from .support import command, export, operators_in, saved

TARGET = "--target", "ethos-u55-128"
CONV = model("(float[1,3,8,8] x) => (float[] y)", "y = Conv(x, w)", w=(4, 3, 3, 3))
WITH_A_SINE = model("(float[1,3,8,8] x) => (float[] y)", "c = Conv(x, w) y = Sin(c)", w=(4, 3, 3, 3))
QUANTIZED = single("ABS", Fed(levels(np.int8, 1, 8), 0.1), out=Spec(np.int8, 0.1, shape=(1, 8))).bytes()
SAMPLES = normal(10, 3, 8, 8)
SYSTEM = """
[System_Config.Ours]
core_clock=200e6
axi0_port=Sram
axi1_port={}
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.25
[Memory_Mode.Shared]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


def test_the_targets_are_velas():
    assert sorted(TARGETS) == sorted(x.value for x in Accelerator)


def test_the_report_and_the_file_are_velas_own(tmp_path):
    options = "--system-config=Ethos_U55_Deep_Embedded", "--memory-mode=Sram_Only", "--optimise=Size"
    report, _, compiled = export(tmp_path, CONV, SAMPLES, *options)
    vela = [sys.executable, "-m", "ethosu.vela", "given.tflite", "--accelerator-config=ethos-u55-128"]
    subprocess.run([*vela, *options], cwd=tmp_path, check=True, capture_output=True)
    (summary,) = csv.DictReader(next(tmp_path.glob("output/*.csv")).read_text().splitlines())
    assert compiled == (tmp_path / "output/given_vela.tflite").read_bytes() and report["bytes"] == len(
        compiled
    )
    assert report["cycles"] == int(summary["cycles_total"]) > 0
    assert report["memory"]["sram"] == float(summary["sram_memory_used"]) * 1024 > 0
    assert report["multiply_adds"] == int(summary["nn_macs"]) == 6 * 6 * 4 * 27
    assert (report["system_config"], report["memory_mode"]) == ("Ethos_U55_Deep_Embedded", "Sram_Only")


def test_what_stays_on_the_cpu_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = command(*saved(tmp_path, WITH_A_SINE, SAMPLES), *TARGET)
    assert operators_in((tmp_path / "model_vela.tflite").read_bytes()) == ["ethos-u", "DEQUANTIZE", "SIN"]
    assert "On the NPU: 1 of 3 operators (33.3%), with 100% of the multiply-adds." in text
    assert "  SIN 'y': Unsupported opType" in text and "input x: int8[1, 8, 8, 3]" in text
    assert re.search(r"cycles: [\d,]+, or .* ms at 500 MHz, without the CPU's work\n.*KiB of SRAM", text)


def test_float_ports_and_no_rewrites(tmp_path):
    source = model(
        "(float[1,3,8,8] x) => (float[] y)", "c = Conv(x, w) y = Softmax<axis=1>(c)", w=(4, 3, 3, 3)
    )
    result = export(tmp_path, source, SAMPLES, "--float-io", "--no-rewrite")
    assert operators_in(result.compiled) == ["QUANTIZE", "ethos-u", "DEQUANTIZE", "SOFTMAX"]
    assert [x["operator"] for x in result.report["cpu_operators"]] == ["QUANTIZE", "DEQUANTIZE", "SOFTMAX"]


def test_odd_paths_and_a_system_of_ones_own(tmp_path):
    (folder := tmp_path / "-a b;$(c) 'é' %s").mkdir()
    (folder / "my system.txt").write_text(SYSTEM.format("OffChipFlash"))
    options = "--config", folder / "my system.txt", "--system-config", "Ours", "--memory-mode", "Shared"
    result = export(folder, QUANTIZED, None, *options)
    assert result.report["clock_hz"] == 200_000_000 and result.report["check"]["error"] == 0
    assert {x.name for x in folder.iterdir()} == {"model", "my system.txt", "given.tflite", "out.tflite"}
    with pytest.raises(ValueError, match="Vela has already compiled"):
        command(folder / "out.tflite", *TARGET, "-o", folder / "twice.tflite")


@pytest.mark.parametrize(
    ("source", "samples", "options", "words"),
    [
        (CONV, None, [], "computes in floats.*give --data"),
        (model("(float[N,3,H,W] x) => (float[] y)", "y = Relu(x)"), SAMPLES, [], "--shape x="),
        (model("(float[1,3,8,8] x) => (float[] y)", "y = Sin(x)"), SAMPLES, [], "none of .*\n  SIN 'y'"),
        (CONV, SAMPLES, ["--max-error", "1e-5"], r"error is 0\.0\d+, above --max-error 1e-05"),
        (CONV, SAMPLES, ["--memory-mode", "Flash"], r"one of \['Sram_Only', .*not 'Flash'"),
        (CONV, SAMPLES, ["--config", "missing.ini"], "cannot read --config 'missing.ini'"),
        (CONV, SAMPLES, ["--config", "bad.ini"], r"needs --system-config too: give one of \['Ours'\]"),
        (
            CONV,
            SAMPLES,
            ["--config", "bad.ini", "--system-config", "Ours", "--memory-mode", "Shared"],
            r"^uif-native: Vela failed for ethos-u55-128 \(.*Tape.*\): check its options\n$",
        ),
        (CONV, SAMPLES, ["--before-vela", "out.tflite"], "is also the output"),
        (CONV, SAMPLES, ["--target", "tflite"], "--before-vela is for Ethos-U"),
    ],
    ids=range(10),
)
def test_mistakes_write_nothing(source, samples, options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.ini").write_text(SYSTEM.format("Tape"))
    with pytest.raises(ValueError, match=words):
        export(tmp_path, source, samples, *options)
    assert not list(tmp_path.glob("*.tflite*"))


def test_a_missing_extra_is_named(tmp_path):
    program = "import sys; sys.modules['ethosu'] = None; from uif_native._cli import main; sys.exit(main())"
    arguments = "export", *saved(tmp_path, QUANTIZED), *TARGET, "-o", tmp_path / "out.tflite"
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[ethos-u]"' in done.stderr
