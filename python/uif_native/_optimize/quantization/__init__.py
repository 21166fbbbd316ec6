"""Quantization: finds a form for the layers, chooses those that take it, and measures the result."""

from __future__ import annotations

from typing import Any

from ..._feeds.media import Media
from ..agreement import Reference
from ..editing import all_nodes
from ..running import multiply_adds, trial_size
from ..samples import Samples, made_up_sample
from ..spool import Spool
from ..study import Study
from .choosing import sensitive_layers, slower_layers
from .static import Static
from .stored import Dynamic, Form
from .throughout import Throughout
from .vitis import Vitis

TARGETS: dict[str, type[Static | Vitis]] = {"cpu": Static, "tflite": Throughout, "vitis": Vitis}


def _made_up_reference(study: Study, media: Media) -> Reference | None:
    try:
        return Reference(study.original, Spool([made_up_sample(study.network.inputs, media)]))
    except ValueError:  # The model needs real data, so nothing can be measured.
        return None


def quantize(
    study: Study,
    samples: Samples | None,
    media: Media,
    *,
    mode: str,
    max_error: float | None,
    symmetric: bool,
    all_layers: bool,
    target: str,
) -> tuple[Any, dict[str, Any]]:
    network, original, progress = study.network, study.original, study.progress
    form = Dynamic(network) if mode == "dynamic" else Form(network, mode)
    if not form.layers:
        raise ValueError(
            "the model has no layer with stored float32 weights: give one that is not yet quantized"
        )
    reference = study.reference(samples) if samples else _made_up_reference(study, media)
    if samples and mode == "static":
        form = TARGETS[target](network, samples.calibration, progress, symmetric)
    in_float = dict(form.refused)
    if reference and form.computed and target == "cpu" and not all_layers:
        in_float |= slower_layers(form, original, reference.samples[0], progress)
    if samples and reference and max_error is not None:
        count = trial_size(sum(multiply_adds(original, samples.calibration).values()))
        trial = Reference(original, samples.calibration.part(slice(count)))
        layers = [name for name in form.layers if name not in in_float]
        in_float |= sensitive_layers(form, layers, max_error, trial, reference, progress)
    chosen = [name for name in form.layers if name not in in_float]
    written = form.build(set(chosen), to_write=True)
    model, measured = study.conclude(written, samples, reference, form.finished)
    names = (node.name for node in all_nodes(network.graph))
    kept = [{"layer": name, "reason": in_float[name]} for name in names if name in in_float]
    details = form.details(set(chosen), model)
    return model, {"mode": mode, **measured, "quantized": chosen, "kept_in_float": kept, **details}
