"""OpenVINO in float32, tuned for latency, sharing its input and output with the caller."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import openvino as ov

from ..problems import ConvolutionProblem
from ..race import Array, Contestant, blank, channels_first, channels_last
from . import onnx_graphs

_CORE = ov.Core()


def _shared(
    name: str,
    model: bytes | str,
    x: Array,
    y: Array,
    threads: int,
    read: Callable[[Array], Array] = np.asarray,
) -> Contestant:
    graph = _CORE.read_model(model)
    graph.reshape(list(x.shape))
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = _CORE.compile_model(graph, "CPU", options).create_infer_request()
    request.set_input_tensor(ov.Tensor(x, shared_memory=True))
    request.set_output_tensor(ov.Tensor(y, shared_memory=True))
    # The compiled base class's method skips the Python wrapper's sorting of inputs and outputs.
    infer = super(ov.InferRequest, request).infer
    buffers = (x, y)  # The tensors hold only their addresses.
    return Contestant(name, partial(infer, {}, True, False), lambda _: read(buffers[1]))


def whole_model(path: str, x: Array, y: Array, threads: int) -> Iterator[Contestant]:
    yield _shared("openvino", path, x, y, threads)


def linear(x: Array, weight: Array, threads: int) -> Iterator[Contestant]:
    y = blank((len(x), weight.shape[1]))
    yield _shared("openvino", onnx_graphs.linear(x, weight, y), x, y, threads)


def convolution(problem: ConvolutionProblem, threads: int, *, any_layout: bool) -> Iterator[Contestant]:
    x, y = channels_first(problem.x), problem.output(last=False)
    yield _shared("openvino NCHW", onnx_graphs.convolution(problem, x, y), x, y, threads, channels_last)
    if any_layout:
        x, y = problem.x, problem.output(last=True)
        yield _shared("openvino NHWC", onnx_graphs.convolution(problem, x, y, last=True), x, y, threads)
