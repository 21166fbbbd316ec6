"""Whole networks on 224x224 images, channels first at both ends."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from .. import peers
from ..job import OURS, Result, Settings
from ..model_files import model_and_input
from ..race import Array, Contestant, Reference, blank, gaussian, race

TOLERANCE = 1e-3
INT8_TOLERANCE = 0.1  # One value that rounds the other way changes every layer after it.


def _reference(output: Array) -> Reference:
    rows = output.reshape(-1, output.shape[-1]).astype(np.float64)
    return Reference(np.arange(len(rows)), rows)


def onnx_model(text: str, settings: Settings) -> Result:
    from uif_native.onnx import InferenceSession

    from ..peers.onnxruntime import session

    path, x = model_and_input(text)
    # Unoptimised, it computes even a quantized model in float32, operator by operator.
    expected = session(path, settings.threads, optimize=False).run(None, {"x": x})[0]
    is_int8 = "int8" in text
    call = partial(InferenceSession(path).run, None, {"x": x})
    contestants = [
        Contestant(OURS, call, lambda outputs: outputs[0], INT8_TOLERANCE if is_int8 else TOLERANCE)
    ]
    for peer in peers.among(["onnxruntime"] if is_int8 else ["onnxruntime", "openvino"], settings):
        for rival in peer.whole_model(path, x, blank(expected.shape), settings.threads):
            contestants.append(replace(rival, tolerance=1.0 if is_int8 else TOLERANCE))  # Its int8 saturates.
    return Result(seconds=race(contestants, _reference(expected), settings.rounds, settings.threads))


def compiled(text: str, settings: Settings) -> Result:
    import torch

    from uif_native._torch import backend  # By name only where the package is installed.

    from ..networks import IMAGE, build

    network, x = build(text), torch.from_numpy(gaussian((1, *IMAGE), 1))
    eager = copy.deepcopy(network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    contestants = [
        Contestant(OURS, partial(torch.compile(network, backend=backend), x), tolerance=TOLERANCE),
        Contestant("torch eager NHWC", partial(eager, x.to(memory_format=torch.channels_last))),
    ]
    with torch.no_grad():
        reference = _reference(network(x).numpy())
        return Result(seconds=race(contestants, reference, settings.rounds, settings.threads))
