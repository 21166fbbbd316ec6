"""Whole networks on 224x224 images, channels first at both ends."""

from __future__ import annotations

import copy
import pkgutil
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uif_native

from .. import peers
from ..job import OURS, Result, Settings
from ..model_files import model_and_input
from ..race import Contestant, Reference, blank, gaussian, race
from ..sessions import INT8_MODEL_TOLERANCE, MODEL_TOLERANCE


def onnx_model(text: str, settings: Settings) -> Result:
    from uif_native.onnx import InferenceSession

    from ..peers.onnxruntime import session

    path, x = model_and_input(text)
    # Unoptimised, it computes even a quantized model in float32, operator by operator.
    expected = session(path, settings.threads, optimize=False).run(None, {"x": x})[0]
    is_int8 = "int8" in text
    call = partial(InferenceSession(path).run, None, {"x": x})
    contestants = [
        Contestant(
            OURS, call, lambda outputs: outputs[0], INT8_MODEL_TOLERANCE if is_int8 else MODEL_TOLERANCE
        )
    ]
    for peer in peers.among(["onnxruntime"] if is_int8 else ["onnxruntime", "openvino"], settings):
        for rival in peer.whole_model(path, x, blank(expected.shape), settings.threads):
            tolerance = 1.0 if is_int8 else MODEL_TOLERANCE  # Its int8 saturates.
            contestants.append(replace(rival, tolerance=tolerance))
    return Result(seconds=race(contestants, Reference.whole(expected), settings))


def _torch_back_end() -> Any:
    """Its name. A build in place has no entry points, so its project file says what the name would load."""
    project = Path(uif_native.__file__).parents[2] / "pyproject.toml"
    entry = project.exists() and re.search(
        r'torch_dynamo_backends\]\nuif_native = "(.*)"', project.read_text()
    )
    return pkgutil.resolve_name(entry[1]) if entry else "uif_native"


def compiled(text: str, settings: Settings) -> Result:
    import torch

    from ..networks import IMAGE, build

    network, x = build(text), torch.from_numpy(gaussian((1, *IMAGE), 1))
    contestants = [
        Contestant(
            OURS, partial(torch.compile(network, backend=_torch_back_end()), x), tolerance=MODEL_TOLERANCE
        )
    ]
    if "torch" in settings.peers:
        eager = copy.deepcopy(network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        call = partial(eager, x.to(memory_format=torch.channels_last))
        contestants.append(Contestant("torch eager NHWC", call))
    with torch.no_grad():
        reference = Reference.whole(network(x).numpy())
        return Result(seconds=race(contestants, reference, settings))
