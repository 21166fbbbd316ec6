"""Memory and load time, each in a fresh process. Linux only, because they read /proc."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from ..fresh import first_answer, growth_megabytes, in_fresh_process, megabytes
from ..job import ONNX_RUNTIME, OURS, Result, Settings
from ..model_files import model_and_input
from ..problems import ConvolutionProblem
from ..race import channels_first
from ..workloads import Convolution

MOST_WEIGHT_GROWTH = 10  # Winograd's, with the plain copy. Whatever else a layer keeps counts as scratch.


def _scratch(shape: Convolution, last: bool) -> float:
    """How far a layer and its calls raise the resident peak, less the packed weights that it keeps."""
    from .convolutions import make_layer

    problem = ConvolutionProblem.of(shape)
    x, out = problem.x if last else channels_first(problem.x), problem.output(last=last)
    make_layer(ConvolutionProblem.of(Convolution.parse("1x1x1:1k1")))  # Imports what every layer needs.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    layer = make_layer(problem, last=last)
    for _ in range(2):
        layer(x, out=out)
    peak, with_layer = megabytes("VmHWM"), megabytes("VmRSS")
    del layer
    weights = min(with_layer - megabytes("VmRSS"), MOST_WEIGHT_GROWTH * problem.weight.nbytes / 1e6)
    return peak - before - weights


def scratch(text: str, settings: Settings) -> Result:
    """At ten times the shape's area, where anything that grows with the input shows; the worse layout."""
    shape = Convolution.parse(text).with_tenfold_area()
    most = max(in_fresh_process(partial(_scratch, shape, last)) for last in (True, False))
    return Result(quantities={"scratch MB": max(most, 0) / settings.threads})


def load(text: str, settings: Settings) -> Result:
    """From the import to the first result, so that work put off until the first run counts."""
    path, x = model_and_input(text)

    def best(library: str) -> tuple[float, float]:
        trials = [first_answer(library, path, {"x": x}, settings.threads, more_runs=3) for _ in range(2)]
        return min((trial.import_seconds + trial.seconds, trial.peak_megabytes) for trial in trials)

    seconds, peak = best(OURS)
    quantities = {"load seconds": seconds, "peak MB": peak}
    if ONNX_RUNTIME in settings.peers:
        their_seconds, their_peak = best(ONNX_RUNTIME)
        quantities |= {"ONNX Runtime's seconds": their_seconds, "ONNX Runtime's MB": their_peak}
        quantities["peak ratio"] = peak / their_peak
    return Result(quantities=quantities)


def _growth(text: str, threads: int) -> float:
    path, x = model_and_input(text)
    return growth_megabytes(path, threads, [{"x": x}] * 20, [{"x": x}] * 1000)


def growth(text: str, settings: Settings) -> Result:
    return Result(quantities={"growth MB": in_fresh_process(partial(_growth, text, settings.threads))})
