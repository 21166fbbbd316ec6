"""Reads a model as a session's options ask, saves it if they ask that, and says why that failed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from .._formats.onnx.files import Source, read_model
from .._formats.onnx.reader import Header, read
from .._formats.onnx.schema import EXTERNAL, ModelMessage
from .._formats.onnx.support import UnsupportedModelError
from .._formats.onnx.tensors import read_tensor
from .._graph.graph import Graph
from .._graph.ports import Network
from .._graph.simplify import simplify
from .._spec.types import Array
from . import _errors
from ._environment import settings, warn
from ._options import Additions, SessionOptions

_ORT_FORMAT = b"ORTM"  # from the fifth byte of such a file on


def read_with(source: Source, options: SessionOptions) -> tuple[Network, Header]:
    added = options._added
    if _is_ort_format(source):
        raise UnsupportedModelError("the model is in ONNX Runtime's own .ort format: use its .onnx file")
    if os.fspath(options.optimized_model_filepath).lower().endswith(".ort") or (
        options.optimized_model_filepath and added.entries.get("session.save_model_format") == "ORT"
    ):
        raise UnsupportedModelError("uif-native cannot save in the .ort format: name an .onnx file")
    network, header = read(source, replacements=_replacements(source, added))
    denoted, seed = _denoted_sizes(source, added.sizes_by_denotation), settings.seed

    def fixed(port: Any) -> Any:
        sizes = enumerate(port.shape or ())
        shape = tuple(denoted.get((port.name, axis), added.sizes_by_name.get(n, n)) for axis, n in sizes)
        return port._replace(shape=port.shape and shape)

    def adjusted(network: Network) -> Network:
        """Only its ports are fixed. The graph stays general, since a size costs nothing to work out."""
        if seed is not None:
            _seed(network.graph, np.random.default_rng(seed % 2**64))
        if variants := network.variants:
            taking = variants.taking
            variants = variants._replace(taking=lambda names: adjusted(taking(names)))
        inputs, outputs = tuple(map(fixed, network.inputs)), tuple(map(fixed, network.outputs))
        return network._replace(inputs=inputs, outputs=outputs, variants=variants)

    inputs, outputs = list(map(fixed, header.inputs)), list(map(fixed, header.outputs))
    return adjusted(network), header._replace(inputs=inputs, outputs=outputs)


def _seed(graph: Graph, seeds: np.random.Generator) -> None:
    for node in graph.nodes:
        if node.kind == "random" and node.attributes.get("seed") is None:
            node.parameters = {**node.parameters, "seed": int(seeds.integers(2**63))}
        for inner in node.subgraphs():
            _seed(inner, seeds)


def _is_ort_format(source: Source) -> bool:
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            source = file.read(8)
    return isinstance(source, bytes) and source[4:8] == _ORT_FORMAT


def _denoted_sizes(source: Source, sizes: dict[str, int]) -> dict[tuple[str, int], int]:
    """By an input's name and an axis."""
    return {
        (value.name, axis): sizes[dimension.denotation.lower()]
        for value in (read_model(source)[0].graph.input if sizes else ())
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim)
        if dimension.denotation.lower() in sizes and not dimension.HasField("dim_value")
    }


def _replacements(source: Source, added: Additions) -> dict[str, Array]:
    if not (added.initializers or added.external_initializers or added.files):
        return {}
    stored = {tensor.name: tensor for tensor in read_model(source)[0].graph.initializer}
    if unknown := [name for name in added.external_initializers if name not in stored]:
        raise ValueError(f"the model has no initializers {unknown}, which add_external_initializers names")
    given = added.external_initializers | added.initializers
    arrays = {name: array.copy() for name, array in given.items() if name in stored}
    for name, tensor in stored.items():
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = added.files.get(os.path.normpath(entries.get("location", "")))
        if tensor.data_location == EXTERNAL and file is not None and name not in arrays:
            start = int(entries.get("offset", 0))
            data = file[start : start + int(entries.get("length", len(file)))]
            inline = type(tensor)(name=name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
            arrays[name] = read_tensor(inline, None)
    return arrays


def save_simplified(network: Network, header: Header, source: Source, path: str) -> None:
    from .._formats.onnx.writer import UnwritableError, write  # Few sessions need it.

    simplify(network.graph)
    try:
        model, about = ModelMessage.FromString(write(network, header.opset)), header.metadata
    except UnwritableError as error:
        warn(f"{os.fspath(path)!r} gets the model as it was given, since after simplifying, {error}")
        Path(path).write_bytes(_as_bytes(source))
        return
    model.domain, model.doc_string = about["domain"], about["description"]
    model.model_version, model.graph.doc_string = about["version"], about["graph_description"]
    model.graph.name = about["graph_name"] or model.graph.name
    for key, value in about["custom_metadata_map"].items():  # Applications keep their labels there.
        model.metadata_props.add(key=key, value=value)
    Path(path).write_bytes(model.SerializeToString())


def _as_bytes(source: Source) -> bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else source.SerializeToString()


def explained(error: Exception, source: Source) -> Exception:
    """A failure to load, as the kind of error that ONNX Runtime makes of it."""
    if isinstance(error, UnsupportedModelError):
        return _errors.also(error, *_errors.REFUSED_MODEL)
    try:
        read_model(source)
    except FileNotFoundError:
        return _errors.also(error, _errors.NoSuchFile)
    except (OSError, ValueError):
        return _errors.also(error, _errors.InvalidProtobuf)
    except TypeError:
        return error
    return _errors.also(error, *_errors.INVALID_MODEL)
