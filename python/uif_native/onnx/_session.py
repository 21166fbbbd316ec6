"""`InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._formats.onnx.files import Source
from .._formats.onnx.reader import read
from .._formats.onnx.types import Declared
from .._graph.model import Model
from .._spec.types import Array
from ._options import PROVIDER, SessionOptions, read_thread_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes it. A size that may vary is a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    __module__ = "uif_native.onnx"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    __module__ = "uif_native.onnx"


def _describe(value: Declared) -> NodeArg:
    return NodeArg(value.name, value.type, list(value.shape or ()))


def _lasting(source: Source) -> Source:
    if isinstance(source, str | os.PathLike):
        return os.path.abspath(source)
    return bytes(source) if isinstance(source, bytearray | memoryview) else source


class InferenceSession:
    """An ONNX model, optimized and ready to run on the CPU. Several threads may call `run` at once.

    Args:
        path_or_bytes: The model's file, its bytes, or an `onnx.ModelProto`.
        sess_options: Of these, only `intra_op_num_threads` has an effect.
        providers: ONNX Runtime's list of preferences. If given, it must allow "CPUExecutionProvider".

    Raises:
        UnsupportedModelError: It lists every operator, attribute and type that is not supported.
        ValueError: The model is damaged or inconsistent.
        OSError: The model or one of its weight files cannot be read.
    """

    __module__ = "uif_native.onnx"

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
    ) -> None:
        threads = read_thread_count(sess_options)
        if providers and PROVIDER not in [
            entry if isinstance(entry, str) else entry[0] for entry in providers
        ]:
            raise ValueError(f"providers={providers!r} must include {PROVIDER!r}: models run on the CPU")
        network, self._header = read(path_or_bytes)
        self._model = Model(network, threads=threads)
        self._output_indices = {port.name: index for index, port in enumerate(network.outputs)}
        self._metadata = ModelMetadata(**self._header.metadata)
        self._recipe = _lasting(path_or_bytes), SessionOptions(threads)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy loads the model again, from where this session did."""
        return type(self), self._recipe

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(value) for value in self._header.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(value) for value in self._header.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: None = None,
    ) -> list[Array]:
        """Returns the named outputs, or all of them for None, as new C-contiguous arrays."""
        if run_options is not None:
            raise TypeError(f"run_options={run_options!r} is not supported: leave it out")
        model = self._model._for(input_feed)
        feeds = model._in_order(input_feed, "input_feed")
        return model._run(feeds, self._indices(output_names) if output_names else None)

    def _indices(self, names: Sequence[str]) -> tuple[int, ...]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list or None: use [{names!r}]")
        if unknown := [name for name in names if name not in self._output_indices]:
            raise ValueError(f"the model has no outputs {unknown}: it has {list(self._output_indices)}")
        return tuple([self._output_indices[name] for name in names])
