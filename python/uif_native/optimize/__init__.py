"""Makes a model smaller and faster, from unlabelled samples. See docs/optimize.md."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from .._extras import require
from .._feeds.images import options_from
from .._feeds.media import Media
from .._optimize import pruning, quantization
from .._optimize.samples import read_samples
from .._optimize.study import Study
from .._zoo import entry_of
from .._zoo.catalogue import find

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["prune", "quantize"]

_MODES = ("static", "dynamic", "weights", "float16", "bfloat16")


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def _check_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def _check_share(name: str, value: Any, top: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < top:
        bound = f" and below {top:g}" if top < math.inf else ""
        raise ValueError(f"{name} must be a number above 0{bound}, such as 0.5, not {value!r}")


def _media(model: Any, images: Mapping[str, Any] | None, like: str | None) -> Media:
    return Media(options_from(images or {}), entry_of(model) if like is None else find(like))


def _quietly(text: str) -> None:
    pass


def quantize(
    model: Any,
    data: Any = None,
    *,
    mode: str | None = None,
    max_error: float | None = None,
    symmetric: bool = False,
    all_layers: bool = False,
    target: str = "cpu",
    samples: int = 512,
    images: Mapping[str, Any] | None = None,
    like: str | None = None,
    progress: Callable[[str], object] | None = None,
) -> tuple[ModelProto, dict[str, Any]]:
    """Gives the model in fewer bits, as ONNX, and a report of its error, size and speed.

    Args:
        model: Any source that `uif_native.load` takes. It is not changed.
        data: An `.npy` or `.npz` file, a folder of those or of images, an array, or an iterable of feeds.
        mode: ``"static"`` int8, the default with data; ``"dynamic"`` int8, the default without; or the
            weights alone, in int8 (``"weights"``), ``"float16"`` or ``"bfloat16"``.
        max_error: The most sensitive layers stay in float until the reported error is no more than this.
        symmetric: Static activations are int8 around zero, and not uint8 with a zero point.
        all_layers: Quantizes even the layers that are slower so on this machine.
        target: ``"cpu"``; ``"tflite"``, which rounds every result, as that format's int8 needs; or
            ``"vitis"``, the symmetric int8 with power-of-two scales that AMD's Vitis AI takes.
        samples: The most that are used. They are drawn evenly from the data, and a fifth are held out.
        images: How images are prepared: the options of `uif-native run`, as in ``{"mean": 0.5}``.
        like: A model of the zoo, in whose way pictures, texts and recordings are prepared instead.
        progress: Is called often, with a line that says what is being done.

    Raises:
        ValueError: An argument or a sample is wrong, or no layer can be quantized within `max_error`.
    """
    mode = ("dynamic" if data is None else "static") if mode is None else mode
    _check_choice("mode", mode, _MODES)
    _check_choice("target", target, quantization.TARGETS)
    _check_whole("samples", samples, 1)
    if max_error is not None:
        _check_share("max_error", max_error)
    if data is None and (mode == "static" or max_error is not None):
        raise ValueError(f"{'the static mode' if mode == 'static' else 'max_error'} needs samples: give data")
    if symmetric and mode != "static":
        raise ValueError(f"symmetric is for the static mode, not {mode!r}: give data, or leave it out")
    if target != "cpu" and mode != "static":
        raise ValueError(
            f"the target {target!r} is for the static mode, not {mode!r}: give data, and no mode"
        )
    media, study = _media(model, images, like), Study(model, progress or _quietly)
    drawn = None if data is None else read_samples(data, study.network.inputs, media, samples, study.progress)
    return quantization.quantize(
        study,
        drawn,
        media,
        mode=mode,
        max_error=max_error,
        symmetric=symmetric,
        all_layers=all_layers,
        target=target,
    )


def prune(
    model: Any,
    data: Any,
    keep: float = 0.5,
    epochs: int = 0,
    *,
    multiple: int | None = None,
    samples: int = 512,
    images: Mapping[str, Any] | None = None,
    like: str | None = None,
    progress: Callable[[str], object] | None = None,
) -> tuple[ModelProto, dict[str, Any]]:
    """Gives the model with fewer channels, as ONNX, and a report of its error, size and speed.

    Args:
        model, data, samples, images, like, progress: As for `quantize`.
        keep: The share of the multiply-adds that may remain.
        epochs: Passes over all of the data, in which the pruned model learns to imitate the original.
        multiple: Of which each pruned count of channels is one. By default it suits this CPU's vectors.

    Raises:
        ValueError: An argument or a sample is wrong, or so little cannot be kept.
    """
    _check_share("keep", keep, 1)
    _check_whole("epochs", epochs, 0)
    _check_whole("samples", samples, 1)
    if multiple is not None:
        _check_whole("multiple", multiple, 1)
    if epochs:
        require("torch", extra="optimize")
    media, study = _media(model, images, like), Study(model, progress or _quietly)
    drawn = read_samples(data, study.network.inputs, media, samples, study.progress, keep_all=epochs > 0)
    return pruning.prune(study, drawn, float(keep), int(epochs), multiple and int(multiple))
