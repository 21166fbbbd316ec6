"""`uif_native.load`."""

from __future__ import annotations

import operator
from importlib import import_module
from typing import Any

from ._backends import select
from ._core import runtime
from ._formats.files import format_of
from ._graph.model import Model
from ._graph.ports import Network
from ._spec.precision import resolve_for_model
from ._zoo import resolved


def read_network(source: Any) -> Network:
    """The typed graph of any source that `load` takes, not yet simplified."""
    source = resolved(source)
    # Each reader needs an extra of its own.
    kind = format_of(source)
    if kind == "onnx":
        from ._formats.onnx.reader import read

        return read(source)[0]
    network: Network = import_module(f"._formats.{kind}.reader", __package__).read(source)
    return network


def thread_count(threads: Any, argument: str = "threads") -> int:
    """As a model takes it: 0 follows `set_num_threads`."""
    if threads is not None and (
        isinstance(threads, bool)
        or not hasattr(threads, "__index__")
        or not 1 <= threads <= runtime.MAX_THREADS
    ):
        raise ValueError(
            f"{argument} must be None or a whole number from 1 to {runtime.MAX_THREADS}, not {threads!r}"
        )
    return operator.index(threads or 0)


def load(
    source: Any, *, device: str = "cpu", precision: str = "default", threads: int | None = None
) -> Model:
    """Reads a model, optimizes it and packs its weights.

    Args:
        source: The path of an `.onnx`, `.tflite` or `.keras` file or of a SavedModel's folder; the bytes of
            one of the first two; an `onnx.ModelProto`; or a Keras model.
            ``"zoo:NAME"`` and ``"hf:OWNER/REPO/FILE"`` are downloaded on first use.
        device: ``"cpu"``; ``"hip"`` or ``"hip:N"``; ``"opencl"`` or ``"opencl:N"``; or ``"auto"``, which
            is the first usable GPU or else the CPU. A step that the device lacks runs on the CPU.
        precision: With ``"strict"``, float32 work is done by plain sums, and never by Winograd's methods.
            With ``"fast"``, it may be as inexact as TF32.
            With ``"float16"``, a GPU runs a float32 model as it does a float16 one.
            ``UIF_NATIVE_PRECISION`` sets what ``"default"`` means.
        threads: The most that one call will use. None follows `set_num_threads`.

    Raises:
        ValueError: The model is damaged, or needs what is not supported; the message lists all of that.
        DeviceError: The device is missing or unusable.
        OSError: The model or one of its weight files cannot be read.
    """
    resolve_for_model(precision)  # These are refused now, and not after the weights are read.
    count, backend = thread_count(threads), select(device)
    return Model(read_network(source), precision=precision, threads=count, backend=backend)
