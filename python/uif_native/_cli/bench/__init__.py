"""Time each usable variant beside NumPy on this machine; or, given a model, race that."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import uif_native as uif

from ..._spec.precision import resolve
from ..progress import progress
from ..run import add_model_arguments
from . import gpu as gpu_bench

_NUMPY = "numpy"
_ROUNDS = 4
_NUMPY_SPIN_SECONDS = 0.1  # Its threads keep the cores busy for about this long after a product.


@dataclass
class _Workload:
    name: str
    flops: int
    prepare: Callable[[], Callable[[], Any]]  # Called under each variant.
    with_numpy: Callable[[], NDArray[Any]]


def _random(*shape: int, dtype: str = "float32") -> NDArray[Any]:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def _matmul(precision: str, size: int, dtype: str = "float32") -> _Workload:
    a = _random(size, size, dtype=dtype)
    b = a.T.copy()
    name = f"matmul {size}x{size}x{size}" + ("" if dtype == "float32" else f" {dtype}")
    # A keyword would show in a small product's time.
    options: dict[str, Any] = {} if precision == "default" else {"precision": precision}
    return _Workload(
        name, 2 * size**3, lambda: partial(uif.matmul, a, b, **options), partial(np.matmul, a, b)
    )


def _linear(precision: str, rows: int, inputs: int, outputs: int) -> _Workload:
    x, weight = _random(rows, inputs), _random(outputs, inputs)
    name, flops = f"Linear {rows}x{inputs}x{outputs}", 2 * rows * inputs * outputs
    return _Workload(
        name,
        flops,
        lambda: partial(uif.Linear(weight, precision=precision), x),
        partial(np.matmul, x, weight.T),
    )


def _convolution(precision: str, size: int, channels: int, filters: int, kernel: int) -> _Workload:
    x, weight = _random(1, size, size, channels), _random(kernel, kernel, channels, filters)
    margin = (kernel // 2, kernel // 2)

    def prepare() -> Callable[[], Any]:
        layer = uif.Conv2d(weight, padding="same", layout="NHWC", weight_layout="HWIO", precision=precision)
        return partial(layer, x)

    def unfold_and_multiply() -> NDArray[Any]:
        padded = np.pad(x[0], (margin, margin, (0, 0))) if kernel > 1 else x[0]
        windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[:3])
        return np.asarray(windows.reshape(size * size, -1) @ weight.reshape(-1, filters))

    name = f"Conv2d {kernel}x{kernel}, {size}x{size}, {channels} to {filters}"
    return _Workload(name, 2 * size * size * weight.size, prepare, unfold_and_multiply)


def _workloads(precision: str) -> list[_Workload]:
    return [
        _matmul(precision, 32),
        _matmul(precision, 1024),
        _matmul(precision, 512, "float64"),
        _linear(precision, 8, 768, 3072),
        _convolution(precision, 56, 64, 64, 3),
        _convolution(precision, 14, 1024, 256, 1),
    ]


def _seconds_per_call(call: Callable[[], Any], seconds: float) -> float:
    """The best of the ever longer bursts that fit in `seconds`."""
    best, calls, deadline = math.inf, 1, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        end = time.perf_counter()
        best = min(best, (end - start) / calls)
        if end >= deadline:
            return best
        if end - start < 0.002:
            calls *= 2


def _measure(workload: _Workload, seconds: float) -> dict[str, float]:
    """GFLOP/s by variant, and NumPy's. They take turns, because a core's speed drifts."""
    expected, calls = workload.with_numpy().ravel(), {}
    for variant in uif.variants():
        with uif.use_variant(variant):
            calls[variant] = workload.prepare()
            error = np.abs(calls[variant]().ravel() - expected).max() / np.abs(expected).max()
        if not error < 1e-4:
            raise ArithmeticError(f"{workload.name} on {variant} differs from NumPy's result by {error:.2g}")
    pause = min(_NUMPY_SPIN_SECONDS, seconds / _ROUNDS / 2) if uif.get_num_threads() > 1 else 0
    turn = (seconds / _ROUNDS - pause) / (len(calls) + 1)
    best = dict.fromkeys([*calls, _NUMPY], math.inf)
    for _ in range(_ROUNDS):
        time.sleep(pause)
        for variant, call in calls.items():
            with uif.use_variant(variant):
                best[variant] = min(best[variant], _seconds_per_call(call, turn))
        best[_NUMPY] = min(best[_NUMPY], _seconds_per_call(workload.with_numpy, turn))
    return {name: workload.flops / value / 1e9 for name, value in best.items()}


def _row(name: str, cells: Sequence[float | str], headings: Sequence[str]) -> str:
    """A column is only as wide as it must be, since a CPU with AVX-512 has eight."""
    texts = (cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)
    columns = (text.rjust(max(len(heading), 6)) for text, heading in zip(texts, headings, strict=True))
    return "  ".join([f"{name:<30}", *columns])


def _cpu_rows(seconds: float, precision: str, show: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    workloads, chosen, threads = _workloads(precision), uif.variant(), uif.get_num_threads()
    show(f"GFLOP/s on {threads} thread{'s' * (threads > 1)}. The variant in use is {chosen}.\n")
    headings = [*uif.variants(), "NumPy", "speed-up"]
    show(_row("", headings, headings))
    for index, workload in enumerate(workloads):
        progress(f"[{index + 1}/{len(workloads)}] {workload.name}")
        gflops = _measure(workload, seconds / len(workloads))
        progress("")
        show(_row(workload.name, [*gflops.values(), f"{gflops[chosen] / gflops[_NUMPY]:.2f}x"], headings))
        yield {"workload": workload.name, "numpy_gflops": gflops.pop(_NUMPY), "gflops": gflops}
    show("\nNumPy runs on its own default of threads, and convolves by unfolding the image into a matrix.")
    if forced := os.environ.get("OPENBLAS_CORETYPE"):
        show(f"OPENBLAS_CORETYPE={forced} may keep NumPy from its best kernels: unset it for a fair race.")


def _gpu_rows(asked: str, seconds: float, show: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    gpu_bench.load_peer_first()
    headings = ["    type", "uif-native", "  PyTorch"]
    for device in gpu_bench.devices(asked):
        show("\n" + _row(f"GFLOP/s on {device}", headings, headings))
        for row in gpu_bench.measure(device, seconds=seconds):
            show(_row(row["workload"], [row["dtype"], row["gflops"], row["torch_gflops"] or "-"], headings))
            yield row


def _duration(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--seconds", type=_duration, default=9.0, help="about how long to measure (default: 9)"
    )
    add_model_arguments(parser, nargs="?", help="race it against the other runtimes that are installed")


def main(args: argparse.Namespace) -> int:
    def show(line: str) -> None:
        if not args.json:
            print(line, flush=True)

    if args.threads:
        uif.set_num_threads(args.threads)
    if args.model:
        from . import model  # It needs an extra.

        return model.main(args)
    precision = resolve(args.precision)
    if args.device != "cpu":  # Refuse it before the CPU's seconds are spent.
        gpu_bench.load_peer_first()
        gpu_bench.devices(args.device)
    try:
        cpu, gpu = (
            list(_cpu_rows(args.seconds, precision, show)),
            list(_gpu_rows(args.device, args.seconds / 3, show)),
        )
    except ArithmeticError as error:
        print(f"error: {error}; please report this with the output of `uif-native cpuinfo`", file=sys.stderr)
        return 1
    if args.json:
        settings = {"variant": uif.variant(), "threads": uif.get_num_threads(), "precision": precision}
        print(json.dumps({**settings, "cpu": cpu, "gpu": gpu}, indent=2))
    return 0
