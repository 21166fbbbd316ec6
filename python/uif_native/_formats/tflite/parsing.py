"""Turns a file's bytes into plain data. Every offset, size and index is checked here, and nowhere after."""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ..._graph.errors import UnsupportedModelError
from ..._spec.types import FLOAT32, INT64, UINT8, Array, Shape
from ..files import POINTER_LENGTH, TFLITE_IDENTIFIER, refuse_lfs_pointer
from .constants import array_of
from .schema import (
    CUSTOM,
    TYPE_NAMES,
    VERSION,
    File,
    Level,
    Operation,
    Quantization,
    Signature,
    Sparsity,
    Subgraph,
    Tensor,
    names_of,
    snake_case,
    text_of,
)

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_MOST_AXES = 64
_OPERATORS = names_of(tflite.BuiltinOperator)
_OPTIONS, _FURTHER_OPTIONS = names_of(tflite.BuiltinOptions), names_of(tflite.BuiltinOptions2)
_INDEX_VECTORS = names_of(tflite.SparseIndexVector)
_BLOCKWISE = 2  # A kind of quantization that is newer than the `tflite` package.


class _Damage(Exception):
    """What is wrong, as a clause."""


class _Bounded(bytes):
    """FlatBuffers reads a string as a slice, which would quietly stop at the end."""

    __slots__ = ()

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice) and (place.stop or 0) > len(self):
            raise _Damage(f"a string ends at byte {place.stop}")
        return super().__getitem__(place)


def read_file(source: Source) -> File:
    is_path = isinstance(source, str | os.PathLike)
    what = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the data"
    data = _Bounded(Path(source).read_bytes() if is_path else source)  # type: ignore[arg-type]
    start = bytes(memoryview(data)[:POINTER_LENGTH])
    refuse_lfs_pointer(start, what)
    what, fix = f"{what} ({len(data)} bytes)", "download or convert it again"
    if start[4:8] != TFLITE_IDENTIFIER:
        hint = "it is a zip archive, so unpack it" if start.startswith(b"PK") else fix
        raise ValueError(f"{what} is not a TFLite model: {hint}")
    try:
        return _Parser(data).file()
    except UnsupportedModelError:
        raise
    except _Damage as error:
        cause = str(error)
    except (struct.error, ValueError, TypeError, OverflowError):
        cause = "an offset or a size lies outside it"
    raise ValueError(f"{what} is truncated or damaged, since {cause}: {fix}")


def _vector(table: Any, field: str) -> Array:
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.zeros(0, UINT8)


def _shape(table: Any, field: str) -> Shape:
    sizes = _vector(table, field)
    if len(sizes) > _MOST_AXES:
        raise _Damage(f"a tensor has {len(sizes)} axes")
    return tuple(sizes.tolist())


def _index(index: int, items: Sequence[object], what: str) -> int:
    if not 0 <= index < len(items):
        raise _Damage(f"it refers to {what} {index} of {len(items)}")
    return index


def _member(table: Any, name: str) -> Any:
    """The value of a union, as the table of that name."""
    member = getattr(tflite, name)()
    member.Init(table.Bytes, table.Pos)
    return member


@functools.cache
def _fields(name: str) -> dict[str, Callable[[Any], Any]]:
    """Each field of a table of options, and what reads it."""
    methods = vars(getattr(tflite, name))
    helpers = ("AsNumpy", "Length", "IsNone", "Init", "BufferHasIdentifier")
    names = [x for x in methods if not x.startswith(("_", "GetRootAs")) and not x.endswith(helpers)]
    return {
        snake_case(x): functools.partial(_vector, field=x) if f"{x}AsNumpy" in methods else methods[x]
        for x in names
    }


class _Parser:
    def __init__(self, data: _Bounded) -> None:
        self._data = data
        self._entries_left = len(data) // 4  # Lists that overlap could otherwise describe any number.

    def file(self) -> File:
        model = tflite.Model.GetRootAs(self._data)
        if model.Version() != VERSION:
            raise _Damage(f"its version is {model.Version()}, not {VERSION}")
        self._buffers = [self._buffer(x) for x in self._each(model, "Buffers")]
        self._codes = [(self._operator_name(x), x.Version()) for x in self._each(model, "OperatorCodes")]
        subgraphs = [self._subgraph(x) for x in self._each(model, "Subgraphs")]
        if not subgraphs:
            raise _Damage("it has no graph")
        for operation in (x for subgraph in subgraphs for x in subgraph.operations):
            for index in called_by(operation):
                _index(index, subgraphs, "subgraph")
        # Nothing needs these, but a file that is cut short may lack only them.
        model.Description(), [x.Name() for x in self._each(model, "Metadata")]
        signatures = self._each(model, "SignatureDefs")
        return File(subgraphs, {text_of(x.SignatureKey()): self._signature(x, subgraphs) for x in signatures})

    def _spend(self, count: int) -> int:
        self._entries_left -= count
        if self._entries_left < 0:
            raise _Damage(f"a list of {count} entries does not fit in it")
        return count

    def _each(self, table: Any, field: str) -> Iterator[Any]:
        return map(getattr(table, field), range(self._spend(getattr(table, f"{field}Length")())))

    def _indices(self, table: Any, field: str, tensors: Sequence[Tensor], optional: bool = False) -> Shape:
        indices = _vector(table, field)
        self._spend(len(indices))
        return tuple(x if optional and x == -1 else _index(x, tensors, "tensor") for x in indices.tolist())

    def _outside(self, offset: int, size: int) -> Array:
        """A file of over 2 GB keeps its data after the FlatBuffer."""
        if offset + size > len(self._data):
            raise _Damage(f"a buffer ends at byte {offset + size}")
        return np.frombuffer(self._data, UINT8, size, offset)

    def _buffer(self, buffer: Any) -> Array | None:
        offset = buffer.Offset()
        data = self._outside(offset, buffer.Size()) if offset > 1 else _vector(buffer, "Data")
        return data if data.size else None

    def _operator_name(self, entry: Any) -> str:
        code = max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode())
        name = _OPERATORS.get(code, f"number {code}")
        return CUSTOM + text_of(entry.CustomCode()) if name == "CUSTOM" else name

    def _subgraph(self, subgraph: Any) -> Subgraph:
        subgraph.Name()
        tables = list(self._each(subgraph, "Tensors"))
        tensors = [self._tensor(x, tables) for x in tables]
        inputs, outputs = (self._indices(subgraph, field, tensors) for field in ("Inputs", "Outputs"))
        operations = [self._operation(x, tensors) for x in self._each(subgraph, "Operators")]
        return Subgraph(tensors, inputs, outputs, operations)

    def _tensor(self, table: Any, siblings: Sequence[Any]) -> Tensor:
        name, shape, code, buffer = (
            text_of(table.Name()),
            _shape(table, "Shape"),
            table.Type(),
            table.Buffer(),
        )
        signature = _shape(table, "ShapeSignature")
        if min(shape, default=0) < -1:
            raise _Damage(f"the tensor {name!r} has the shape {list(shape)}")
        return Tensor(
            name,
            TYPE_NAMES.get(code, f"number {code}"),
            tuple(map(abs, shape)),
            tuple(-1 if a < 0 else b for a, b in zip(signature, shape, strict=True))
            if len(signature) == len(shape)
            else shape,
            self._buffers[_index(buffer, self._buffers, "buffer")] if buffer else None,
            self._quantization(table.Quantization(), name, siblings),
            self._sparsity(table.Sparsity()),
            table.IsVariable(),
        )

    def _quantization(self, table: Any, name: str, siblings: Sequence[Any]) -> Quantization | None:
        if table is None:
            return None
        if table.DetailsType() == _BLOCKWISE and (details := table.Details()) and siblings:
            return self._blocks(details, siblings)
        if table.DetailsType():
            raise UnsupportedModelError.listing([f"custom or multi-axis quantization, as of {name!r}"])
        scales, zero_points = _vector(table, "Scale"), _vector(table, "ZeroPoint")
        if not self._spend(scales.size):
            return None
        if zero_points.size not in (0, 1, scales.size) or not (np.isfinite(scales) & (scales >= 0)).all():
            raise _Damage(f"{name!r} has the scales {scales[:4]} and {zero_points.size} zero points")
        zero_points = np.full(scales.size, zero_points if zero_points.size else 0, INT64)
        return Quantization(scales.astype(FLOAT32), zero_points, table.QuantizedDimension())

    def _blocks(self, details: Any, siblings: Sequence[Any]) -> Quantization:
        """Their scales and zero points are tensors of their own."""

        def stored(index: int) -> Array:
            tensor = self._tensor(siblings[_index(index, siblings, "tensor")], ())
            if tensor.data is None or tensor.type not in ("float16", "float32", "int8", "int32", "int64"):
                raise _Damage(f"the scales or zero points {tensor.name!r} are not stored numbers")
            return array_of(tensor)

        scales_at, zero_points_at, size = (details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
        if size < 1:
            raise _Damage(f"a tensor has blocks of {size}")
        scales = stored(scales_at).astype(FLOAT32)
        zero_points = stored(zero_points_at) if zero_points_at > 0 else np.zeros(scales.shape)
        return Quantization(scales, zero_points.astype(INT64), 1, size)

    def _sparsity(self, table: Any) -> Sparsity | None:
        def indices(level: Any, field: str) -> Array | None:
            if not level.Format():
                return None
            kind, values = getattr(level, f"{field}Type")(), getattr(level, field)()
            if not kind or kind not in _INDEX_VECTORS or values is None:
                raise _Damage("a sparse tensor lacks its indices")
            return _vector(_member(values, _INDEX_VECTORS[kind]), "Values")

        if table is None:
            return None
        levels = [
            Level(x.DenseSize(), indices(x, "ArraySegments"), indices(x, "ArrayIndices"))
            for x in self._each(table, "DimMetadata")
        ]
        return Sparsity(_shape(table, "TraversalOrder"), _shape(table, "BlockMap"), levels)

    def _operation(self, table: Any, tensors: Sequence[Tensor]) -> Operation:
        name, version = self._codes[_index(table.OpcodeIndex(), self._codes, "operator")]
        kind, stored = _OPTIONS.get(table.BuiltinOptionsType()), table.BuiltinOptions()
        if stored is None:
            kind, stored = _FURTHER_OPTIONS.get(table.BuiltinOptions2Type()), table.BuiltinOptions2()
        options, options_table = {}, ""
        if kind and kind != "NONE" and stored is not None:
            member, options_table = _member(stored, kind), kind
            options = {field: read(member) for field, read in _fields(kind).items()}
        custom = _vector(table, "CustomOptions")
        self._spend(custom.size // 4)
        inputs = self._indices(table, "Inputs", tensors, optional=True)
        outputs = self._indices(table, "Outputs", tensors)
        intermediates = self._indices(table, "Intermediates", tensors, optional=True)
        return Operation(
            name, inputs, outputs, options, options_table, custom.tobytes(), intermediates, version
        )

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        index = _index(table.SubgraphIndex(), subgraphs, "subgraph")
        subgraph = subgraphs[index]
        inputs, outputs = (
            {text_of(x.Name()): x.TensorIndex() for x in self._each(table, field)}
            for field in ("Inputs", "Outputs")
        )
        if not ({*inputs.values()} <= {*subgraph.inputs} and {*outputs.values()} <= {*subgraph.outputs}):
            raise _Damage("a signature names a tensor that its graph neither takes nor gives")
        return Signature(index, inputs, outputs)


def called_by(operation: Operation) -> list[int]:
    """The subgraphs that it runs."""
    return [index for name, index in operation.options.items() if name.endswith("subgraph_index")]
