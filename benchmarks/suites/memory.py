"""Memory and load time, each in a fresh process. Linux only, because they read /proc."""

from __future__ import annotations

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..job import Result, Settings
from ..model_files import model_and_input
from ..problems import ConvolutionProblem
from ..race import channels_first
from ..workloads import Convolution

T = TypeVar("T")
MOST_WEIGHT_GROWTH = 10  # Winograd's, with the plain copy. Whatever else a layer keeps counts as scratch.


def _in_fresh_process(function: Callable[[], T]) -> T:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function).result()


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _scratch(shape: Convolution, last: bool) -> float:
    """How far a layer and its calls raise the resident peak, less the packed weights that it keeps."""
    from .convolutions import make_layer

    problem = ConvolutionProblem.of(shape)
    x, out = problem.x if last else channels_first(problem.x), problem.output(last=last)
    make_layer(ConvolutionProblem.of(Convolution.parse("1x1x1:1k1")))  # Imports what every layer needs.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _megabytes("VmRSS")
    layer = make_layer(problem, last=last)
    for _ in range(2):
        layer(x, out=out)
    peak, with_layer = _megabytes("VmHWM"), _megabytes("VmRSS")
    del layer
    weights = min(with_layer - _megabytes("VmRSS"), MOST_WEIGHT_GROWTH * problem.weight.nbytes / 1e6)
    return peak - before - weights


def scratch(text: str, settings: Settings) -> Result:
    """At ten times the shape's area, where anything that grows with the input shows; the worse layout."""
    shape = Convolution.parse(text).with_tenfold_area()
    most = max(_in_fresh_process(partial(_scratch, shape, last)) for last in (True, False))
    return Result(quantities={"scratch MB": max(most, 0) / settings.threads})


def _load_and_run(text: str, threads: int, *, ours: bool) -> tuple[float, float]:
    path, x = model_and_input(text)
    start = time.perf_counter()
    if ours:
        from uif_native.onnx import InferenceSession

        session: Any = InferenceSession(path)
    else:
        import onnxruntime  # Not through peers/, which would add the onnx package to its memory.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, {"x": x})
    seconds = time.perf_counter() - start
    for _ in range(3):
        session.run(None, {"x": x})
    return seconds, _megabytes("VmHWM")


def load(text: str, settings: Settings) -> Result:
    """From the import to the first result, so that work put off until the first run counts."""
    model_and_input(text)  # Exports it, if need be.
    trial = partial(_load_and_run, text, settings.threads)
    seconds, peak = min(_in_fresh_process(partial(trial, ours=True)) for _ in range(2))
    quantities = {"load seconds": seconds, "peak MB": peak}
    if "onnxruntime" in settings.peers:
        their_seconds, their_peak = min(_in_fresh_process(partial(trial, ours=False)) for _ in range(2))
        quantities |= {"ONNX Runtime's seconds": their_seconds, "ONNX Runtime's MB": their_peak}
        quantities["peak ratio"] = peak / their_peak
    return Result(quantities=quantities)


def _growth(text: str) -> float:
    from uif_native.onnx import InferenceSession

    path, x = model_and_input(text)
    session, sizes = InferenceSession(path), []
    for runs in (20, 1000):
        for _ in range(runs):
            session.run(None, {"x": x})
        sizes.append(_megabytes("VmRSS"))
    return sizes[1] - sizes[0]


def growth(text: str, settings: Settings) -> Result:
    return Result(quantities={"growth MB": _in_fresh_process(partial(_growth, text))})
