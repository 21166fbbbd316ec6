"""Parses a large model while leaving its large tensors in the file, to be read from there like external data.

protobuf can only copy all that it parses, so each weight would be held twice and copied three times. Here the
outer fields are stepped over by their lengths, and protobuf is given everything else.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from .schema import EXTERNAL, ModelMessage

LARGE = 1 << 15  # bytes of a field
OWN_FILE = ""  # the location of such data
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _DELIMITED, _WIDTHS = 0, 2, {1: 8, 5: 4}


def parse_leanly(path: Path) -> Any:
    def graph(model: Any, start: int, end: int) -> None:
        _merge(model.graph, data, start, end, _INITIALIZER, initializer)

    def initializer(graph: Any, start: int, end: int) -> None:
        _merge(graph.initializer.add(), data, start, end, _RAW_DATA, raw_data)

    def raw_data(tensor: Any, start: int, end: int) -> None:
        tensor.data_location = EXTERNAL
        for key, value in (("location", OWN_FILE), ("offset", start), ("length", end - start)):
            tensor.external_data.add(key=key, value=str(value))

    model = ModelMessage()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _merge(model, data, 0, len(data), _GRAPH, graph)
    return model


def _merge(
    message: Any, data: mmap.mmap, start: int, end: int, number: int, enter: Callable[..., None]
) -> None:
    """Merges a span into the message, but hands each large field of that number to `enter`."""
    place = start
    while place < end:
        field = place
        tag, place = _varint(data, place, end)
        size, place = _varint(data, place, end) if tag & 7 in (_VARINT, _DELIMITED) else (0, place)
        place += size if tag & 7 == _DELIMITED else _WIDTHS.get(tag & 7, 0)
        if place > end or tag & 7 not in (_VARINT, _DELIMITED, *_WIDTHS) or tag < 8:
            raise DecodeError
        if tag == number << 3 | _DELIMITED and size >= LARGE:
            message.MergeFromString(data[start:field])
            enter(message, place - size, place)
            start = place
    message.MergeFromString(data[start:end])


def _varint(data: mmap.mmap, place: int, end: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[place : min(place + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, place + index + 1
    raise DecodeError
