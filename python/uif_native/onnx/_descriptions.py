"""What a session says about its model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from .._formats.onnx.reader import Header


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


class Description(NamedTuple):
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    metadata: ModelMetadata


def described(values: Iterable[Any]) -> list[NodeArg]:
    """New ones, which their receiver may change."""
    return [NodeArg(value.name, value.type, list(value.shape or ())) for value in values]


def describe_header(header: Header) -> Description:
    inputs, outputs, overridable = map(described, (header.inputs, header.outputs, header.overridable))
    return Description(inputs, outputs, overridable, ModelMetadata(**header.metadata))


def describe_real_session(session: Any) -> Description:
    listed = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    inputs, outputs, overridable = map(described, listed)
    metadata = (getattr(session.get_modelmeta(), each.name) for each in fields(ModelMetadata))
    return Description(inputs, outputs, overridable, ModelMetadata(*metadata))
