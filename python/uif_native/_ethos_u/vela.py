"""Runs Vela, in a process of its own, and reads what it made and what it estimates."""

from __future__ import annotations

import configparser
import csv
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from .._extras import require
from .._formats.tflite.export.serializing import serialize
from .._formats.tflite.parsing import read_file
from .._formats.tflite.schema import CUSTOM, File, Operation, Subgraph, Tensor
from .editing import Levels

NPU_OPERATOR = f"{CUSTOM}ethos-u"
_MEMORIES = ("sram", "dram", "on_chip_flash", "off_chip_flash")
_OWN_CONFIG = "Arm/vela.ini"
_REFUSAL = re.compile(
    r"\(supported operators\) operator: \w+, ofm: '(.*?)'\n(?:Reason: )?([^\n]*)", re.DOTALL
)


class VelaError(ValueError):
    pass


class Settings(NamedTuple):
    """The target, and Vela's options of the same names. What is None is left to Vela."""

    accelerator_config: str
    config: Path | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    optimise: str | None = None
    arena_cache_size: int | None = None


class Compiled(NamedTuple):
    data: bytes
    on_cpu: dict[tuple[str, str], str]  # Why, for each operator's `identity`.
    estimates: dict[str, Any]


def identity(subgraph: Subgraph, operation: Operation) -> tuple[str, str]:
    """Vela keeps the names of tensors, so these tell an operator in its file as in ours."""
    tensors = [x for x in (*operation.outputs, *operation.inputs[::-1]) if x >= 0]
    return operation.name, subgraph.tensors[tensors[0]].name if tensors else ""


def _config_of(settings: Settings) -> Path:
    if settings.config and (settings.config.exists() or settings.config.as_posix() != _OWN_CONFIG):
        return settings.config
    return Path(require("ethosu.vela", extra="ethos-u").__path__[0]).parent / "config_files" / _OWN_CONFIG


def check(settings: Settings) -> None:
    """Finds their mistakes now, and not after the model has been quantized."""
    parser, path = configparser.ConfigParser(), _config_of(settings)
    try:
        parser.read_string(path.read_text(encoding="utf-8"))
    except (OSError, UnicodeError, configparser.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        raise ValueError(
            f"cannot read --config {str(path)!r} ({cause}): give one of Vela's .ini files"
        ) from None
    for option, prefix, given in (
        ("--system-config", "System_Config.", settings.system_config),
        ("--memory-mode", "Memory_Mode.", settings.memory_mode),
    ):
        names = [x.removeprefix(prefix) for x in parser.sections() if x.startswith(prefix)]
        if given is None and settings.config:
            raise ValueError(f"--config {str(path)!r} needs {option} too: give one of {names}")
        if given is not None and given not in names:
            raise ValueError(f"{option} must be one of {names}, not {given!r}")
    if any(x is not None for x in settings[1:]):
        ports = [Tensor(name, "int8", (1, 8), (1, 8), None, Levels(1.0, 0).quantization) for name in "xy"]
        trial = File([Subgraph(ports, (0,), (1,), [Operation("RELU", (0,), (1,))])], {})
        run(serialize(trial), settings, "check its options")


def run(data: bytes, settings: Settings, fix: str) -> Compiled:
    """`fix` is what the user can do if Vela fails."""
    with tempfile.TemporaryDirectory(prefix="uif-native-") as name:
        # Vela sees only names of ours, since it reads meanings into a path.
        folder, options = Path(name), settings._asdict()
        (folder / "model.tflite").write_bytes(data)
        if settings.config:
            (folder / "system.ini").write_bytes(_config_of(settings).read_bytes())
            options["config"] = "./system.ini"
        flags = [f"--{key.replace('_', '-')}={x}" for key, x in options.items() if x is not None]
        done = subprocess.run(
            [sys.executable, "-X", "utf8", "-m", "ethosu.vela", "model.tflite", "--output-dir=out", *flags],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
        )
        result, summaries = folder / "out/model_vela.tflite", list(folder.glob("out/*.csv"))
        if done.returncode or not result.exists() or not summaries:
            raise VelaError(f"Vela failed for {settings.accelerator_config} ({last_words(done)}): {fix}")
        with summaries[0].open(newline="", encoding="utf-8") as file:
            (summary,) = (row for row in csv.DictReader(file))
        compiled = result.read_bytes()
    return Compiled(compiled, _on_cpu(compiled, done.stdout + done.stderr), _estimates(summary))


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    """What a failed Python process gave as the cause, without its traceback."""
    lines = done.stderr.strip().splitlines()
    starts = [place for place, line in enumerate(lines) if re.match(r"[\w.]+(Error|Exception): ", line)]
    words = " ".join(lines[starts[-1] :]).partition(": ")[2] if starts else "".join(lines[-1:])
    if done.returncode < 0:
        words = f"it crashed with signal {-done.returncode}. {words}"
    return " ".join(words.split()).strip("'\". ")[:500] or f"it ended with status {done.returncode}"


def _on_cpu(compiled: bytes, log: str) -> dict[tuple[str, str], str]:
    reasons = dict(_REFUSAL.findall(log))
    found = {}
    for graph in read_file(compiled).subgraphs:
        for operation in (x for x in graph.operations if x.name != NPU_OPERATOR):
            key = identity(graph, operation)
            in_floats = any(graph.tensors[x].type == "float32" for x in operation.outputs)
            # Before a fused activation, Vela calls the result by another name.
            stated = reasons.get(key[1]) or reasons.get(f"{key[1]}_act")
            found[key] = stated or ("Its result is Float32" if in_floats else "Vela gave no reason")
    return found


def _estimates(summary: dict[str, str]) -> dict[str, Any]:
    return {
        "vela": version("ethos-u-vela"),
        "system_config": summary["system_config"],
        "memory_mode": summary["memory_mode"],
        "clock_hz": round(float(summary["core_clock"])),
        "cycles": round(float(summary["cycles_total"])),
        "seconds": float(summary["inference_time"]),
        "memory": {x: round(float(summary[f"{x}_memory_used"]) * 1024) for x in _MEMORIES},
    }
