"""Feeds and results that need converting: narrow types, strings, sequences and maps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._spec.narrow import OBJECT, STRING, narrow_name
from . import ports, texts
from .graph import Graph
from .holding import held, released
from .ports import Port


def is_plain(port: Port) -> bool:
    return not port.container and narrow_name(port.dtype) in (None, "float16")


def has_handles(graph: Graph) -> bool:
    return any(
        node.outputs[0].narrow in (STRING, OBJECT)
        or (node.kind in ("if", "loop") and any(map(has_handles, node.subgraphs())))
        for node in graph.nodes
    )


def take(port: Port, feed: Any) -> Any:
    """What the program takes for a feed, or an error that says what is wrong with it."""
    if is_plain(port):
        return ports.accept(port, feed)
    if feed is None and port.container.startswith("optional"):
        return None
    if port.container == "map":
        if not isinstance(feed, Mapping | list):
            raise TypeError(f"input {port.name!r} must be a dict, not {type(feed).__name__}")
        return texts.keep(feed)
    if not port.container.endswith("sequence"):
        return _held(port, feed)
    if not isinstance(feed, Sequence) or isinstance(feed, str):
        raise TypeError(
            f"input {port.name!r} is a sequence: pass a list of arrays, not {type(feed).__name__}"
        )
    # The order of a sum follows the strides.
    return [np.require(_held(port, item), requirements="C") for item in feed]


def _held(port: Port, feed: Any) -> Any:
    if port.dtype.kind != "O":
        return held(ports.accept(port, feed))
    try:
        return held(ports.accept(port, np.asarray(feed, object)))
    except (TypeError, UnicodeDecodeError) as error:
        raise TypeError(f"input {port.name!r}: {error}") from None


def give(port: Port, result: Any) -> Any:
    if result is None or is_plain(port):
        return result
    if isinstance(result, list):
        return [released(item, port.dtype) for item in result]
    return texts.decode(result).item() if port.container == "map" else released(result, port.dtype)
