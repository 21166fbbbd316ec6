"""``uif-native cpuinfo``: the CPU, the variant chosen for it, and why.

All that bears on the choice comes from the extension's own probe. It must run without NumPy.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import textwrap
from typing import Any

from .. import _core
from .._backends import hip, opencl
from .._core import runtime

_LABEL_WIDTH = 10


def _description() -> dict[str, str | None]:
    """py-cpuinfo asks a child process, so under an emulator it describes the host: it decides nothing."""
    try:
        import cpuinfo

        info = cpuinfo.get_cpu_info()
    except Exception:  # It raises a bare Exception on a machine that it does not know.
        info = {}
    return {"name": info.get("brand_raw") or None, "vendor": info.get("vendor_id_raw") or None}


def _variant_report(cpu: dict[str, int], chosen: str) -> dict[str, Any]:
    reasons = runtime.why_unusable(cpu)
    best = runtime.replay_choice(cpu, "")
    if chosen == os.environ.get("UIF_NATIVE_VARIANT", "").strip().lower():
        source = "UIF_NATIVE_VARIANT"
    else:
        source = "the best that this machine can run" if chosen == best else "use_variant"
    return {
        "variant": chosen,
        "variant_source": source,
        "variants": [name for name, reason in reasons.items() if not reason],
        "unusable_variants": {name: reason for name, reason in reasons.items() if reason},
    }


def _report() -> dict[str, Any]:
    cpu = runtime.read_cpu()
    threads, threads_source = runtime.thread_count()
    caches = zip(("l1", "l2", "l3"), runtime.detect_caches(), strict=True)
    return {
        **_variant_report(cpu, runtime.variant()),
        "threads": threads,
        "threads_source": threads_source,
        "cpu": {
            **_description(),
            "architecture": platform.machine(),
            "logical_cpus": os.cpu_count(),
            "cache_bytes": {level: size or None for level, size in caches},
            "features": runtime.usable_features(cpu),
        },
        "gpu": hip.report(),
        "opencl": opencl.report(),
        "build": {
            "version": _core.version,
            "compiler": _core.compiler,
            "type": _core.build_type,
            "python": f"{platform.python_implementation()} {platform.python_version()}",
            "variants": list(runtime.why_unusable(cpu)),
        },
    }


def _size(count: int | None) -> str:
    if not count:
        return "unknown"
    unit, shift = ("GiB", 30) if count >= 1 << 30 else ("MiB", 20) if count >= 1 << 20 else ("KiB", 10)
    return f"{count / (1 << shift):.4g} {unit}"


def _variant_lines(report: dict[str, Any]) -> list[str]:
    states = dict.fromkeys(report["build"]["variants"], "usable")
    states[report["variant"]] = f"CHOSEN: {report['variant_source']}"
    states |= {name: f"unusable: {reason}" for name, reason in report["unusable_variants"].items()}
    width = max(map(len, states))
    return [f"{name:{width}}  {state}" for name, state in states.items()]


def _device_lines(family: dict[str, Any]) -> list[str]:
    lines = []
    for device in family["devices"]:
        facts = [
            device["architecture"],
            _size(device["memory_bytes"]),
            f"{device['compute_units']} compute units",
        ]
        facts += [name.replace("_", " ") for name in ("subgroups", "half_arithmetic") if device.get(name)]
        state = "usable" if device["usable"] else f"unusable: {device['reason']}"
        if device["usable"] and not device.get("is_gpu", True):
            state += ', but no GPU, so "auto" passes it over'
        lines.append(f"{device['name']}  {device['model']} ({', '.join(facts)}): {state}")
    return [*lines, f"none usable: {family['reason']}"] if family["reason"] else lines


def _opencl_lines(family: dict[str, Any]) -> list[str]:
    return _device_lines(family) + [family["status"]] * bool(family["devices"])


def _gpu_lines(gpu: dict[str, Any]) -> list[str]:
    lines = _device_lines(gpu)
    if gpu["runtime"]:
        lines.append(f"HIP runtime {gpu['runtime']['version']} ({gpu['runtime']['library']})")
    if gpu["architectures"]:
        lines.append(f"kernels for {' '.join(gpu['architectures'])}")
    return [*lines, gpu["status"]]


def _render(report: dict[str, Any], width: int) -> str:
    cpu, build = report["cpu"], report["build"]
    count = f", {cpu['logical_cpus']} logical CPUs" if cpu["logical_cpus"] else ""
    sections = {
        "CPU": [f"{cpu['name'] or cpu['vendor'] or 'unknown'} ({cpu['architecture']}{count})"],
        "Caches": [", ".join(f"{level.upper()} {_size(size)}" for level, size in cpu["cache_bytes"].items())],
        "Features": [" ".join(cpu["features"]) or "none above the baseline"],
        "Variants": _variant_lines(report),
        "Threads": [f"{report['threads']} (from {report['threads_source']})"],
        "GPU": _gpu_lines(report["gpu"]),
        "OpenCL": _opencl_lines(report["opencl"]),
        "Build": [f"uif-native {build['version']}, {build['compiler']}, {build['type']}, {build['python']}"],
    }
    text = []
    for label, lines in sections.items():
        for number, line in enumerate(lines):
            hanging = " " * (line.find(":") + 2 if label == "Variants" else 2)
            first = f"{'' if number else label:{_LABEL_WIDTH}}"
            later = " " * _LABEL_WIDTH + hanging
            text += textwrap.wrap(
                line, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
            )
    return "\n".join(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(args: argparse.Namespace) -> int:
    report = _report()
    width = max(60, shutil.get_terminal_size((110, 24)).columns)
    print(json.dumps(report, indent=2) if args.json else _render(report, width))
    return 0
