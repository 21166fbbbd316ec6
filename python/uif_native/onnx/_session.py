"""`InferenceSession`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx

from .._core import runtime
from .._graph.ir import Array
from .._graph.runner import Runner
from .._graph.tensor import check_size
from ._files import Source, read_model
from ._options import PROVIDER, SessionOptions, read_thread_count
from ._reader import fed_inputs, read_graph
from ._support import type_name

_Result = TypeVar("_Result")
_GUESSED_SIZE = 64  # Survives the five or six halvings of most networks.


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


def _describe(value: onnx.ValueInfoProto) -> NodeArg:
    tensor = value.type.tensor_type
    # Some exporters write -1 for a size that may vary.
    shape = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in tensor.shape.dim
    ]
    return NodeArg(value.name, f"tensor({type_name(tensor.elem_type)})", shape)


class _Input:
    """What a feed must look like."""

    def __init__(self, value: onnx.ValueInfoProto) -> None:
        self.described = _describe(value)
        self.name, self.shape = self.described.name, tuple(self.described.shape)
        self.dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        self.has_rank = value.type.tensor_type.HasField("shape")
        self.fixed_sizes = tuple(size for size in self.shape if isinstance(size, int))
        self.is_fixed = self.has_rank and self.fixed_sizes == self.shape
        try:
            check_size(self.fixed_sizes, self.dtype)
        except ValueError as error:
            raise ValueError(f"input {self.name!r}: {error}") from None

    def example(self) -> Array:
        """Zeros that take no memory, in a shape that fits."""
        guesses = [1] + [_GUESSED_SIZE] * len(self.shape)
        shape = [size if isinstance(size, int) else guesses[axis] for axis, size in enumerate(self.shape)]
        return np.broadcast_to(np.zeros((), self.dtype), shape)

    def fits(self, shape: Sequence[int]) -> bool:
        if shape == self.shape or not self.has_rank:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b or not isinstance(a, int) for a, b in pairs)

    def accept(self, feed: npt.ArrayLike) -> Array:
        # Python's own numbers have no width, so they take the model's, if that loses no more than precision.
        array = np.asarray(feed)
        untyped = isinstance(feed, list | tuple | int | float) and array.dtype.kind in "biuf"
        if untyped and (self.dtype.kind == "f" or (array.astype(self.dtype) == array).all()):
            array = array.astype(self.dtype)
        if array.dtype != self.dtype:
            if array.dtype.newbyteorder("=") != self.dtype:
                raise TypeError(
                    f"input {self.name!r} must be {self.dtype}, not {array.dtype}: "
                    f"use .astype({self.dtype.name!r})"
                )
            array = array.astype(self.dtype)
        if not self.fits(array.shape):
            shapes = f"{list(self.shape)}, not {list(array.shape)}"
            raise ValueError(f"input {self.name!r} must have the shape {shapes}{self._hint(array.shape)}")
        return array

    def _hint(self, shape: tuple[int, ...]) -> str:
        if self.fits((1, *shape)):
            return ": add a batch axis with x[None]"
        if len(shape) > 2 and self.fits((shape[0], shape[-1], *shape[1:-1])):
            return ": move the channels to axis 1 with numpy.moveaxis(x, -1, 1)"
        return ""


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
        self._threads = read_thread_count(sess_options)
        if providers and PROVIDER not in [
            entry if isinstance(entry, str) else entry[0] for entry in providers
        ]:
            raise ValueError(f"providers={providers!r} must include {PROVIDER!r}: models run on the CPU")
        model, origin = read_model(path_or_bytes)
        graph = read_graph(model, origin)
        self._inputs = [_Input(value) for value in fed_inputs(model.graph)]
        self._input_names = {wanted.name for wanted in self._inputs}
        self._outputs = [_describe(value) for value in model.graph.output]
        self._output_indices = {output.name: index for index, output in enumerate(self._outputs)}
        self._metadata = ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )
        del model  # It holds a copy of every weight.
        self._runner = self._on_own_threads(Runner, graph)
        if all(wanted.has_rank for wanted in self._inputs):
            self._check()

    def _on_own_threads(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        before = runtime.exchange_own_thread_count(self._threads)
        try:
            return function(*arguments)
        finally:
            runtime.exchange_own_thread_count(before)

    def _check(self) -> None:
        """Plans a run. Where sizes had to be guessed, only a wrong type is sure to be the model's fault."""
        try:
            self._runner.check([wanted.example() for wanted in self._inputs])
        except ValueError as error:
            if all(wanted.is_fixed for wanted in self._inputs) or isinstance(error.__cause__, TypeError):
                raise

    def get_inputs(self) -> list[NodeArg]:
        return [wanted.described for wanted in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, npt.ArrayLike],
        run_options: None = None,
    ) -> list[Array]:
        """Returns the named outputs, or all of them for None, as new C-contiguous arrays."""
        if run_options is not None:
            raise TypeError(f"run_options={run_options!r} is not supported: leave it out")
        feeds = self._accept(input_feed)
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list or None: use [{output_names!r}]")
        unknown = [name for name in output_names or () if name not in self._output_indices]
        if unknown:
            raise ValueError(f"the model has no outputs {unknown}: it has {list(self._output_indices)}")
        wanted = [self._output_indices[name] for name in output_names or ()] or None
        return self._on_own_threads(self._runner.run, feeds, wanted)

    def _accept(self, input_feed: Mapping[str, npt.ArrayLike]) -> list[Array]:
        if not isinstance(input_feed, Mapping) or input_feed.keys() != self._input_names:
            names = [wanted.name for wanted in self._inputs]
            if not isinstance(input_feed, Mapping):
                raise TypeError(
                    f"input_feed must be a dict with the keys {names}, not {type(input_feed).__name__}"
                )
            raise ValueError(f"the model's inputs are {names}, but the feed has {list(input_feed)}")
        return [wanted.accept(input_feed[wanted.name]) for wanted in self._inputs]
