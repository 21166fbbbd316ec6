"""Strings and maps pass through a run as handles, so that any step can move them and compare them.

Equal strings have one handle, and the empty string's is 0. A model's own strings keep theirs for good, and
those that come up during a run are forgotten at its end.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._spec.narrow import HANDLE
from .._spec.types import Array

_OF_A_RUN = 1 << 62


class _Table:
    def __init__(self, first: int) -> None:
        self.first = first
        self.objects: list[Any] = []
        self.handles: dict[str, int] = {}

    def keep(self, item: Any) -> int:
        self.objects.append(item)
        return self.first + len(self.objects) - 1


_lasting, _lock = _Table(0), threading.Lock()
_lasting.handles[""] = _lasting.keep("")
_current = ContextVar("uif_native.texts", default=_lasting)


@contextmanager
def one_run() -> Iterator[None]:
    token = _current.set(_Table(_OF_A_RUN))
    try:
        yield
    finally:
        _current.reset(token)


def _handle(table: _Table, item: Any) -> int:
    text = item.decode() if isinstance(item, bytes) else item
    if not isinstance(text, str):
        raise TypeError(f"expected strings, not {item!r}")
    handle = table.handles.get(text, _lasting.handles.get(text))
    if handle is None:
        handle = table.handles[text] = table.keep(str(text))
    return handle


@contextmanager
def _writing() -> Iterator[_Table]:
    table = _current.get()
    with _lock if table is _lasting else threading.Lock():
        yield table


def encode(strings: Any) -> Array:
    """The handles of an array or a list of strings."""
    array = np.asarray(strings, object)
    with _writing() as table:
        return np.array([_handle(table, item) for item in array.flat], HANDLE).reshape(array.shape)


def keep(item: object) -> Array:
    """A scalar handle for any object."""
    with _writing() as table:
        return np.array(table.keep(item), HANDLE)


def decode(handles: Array) -> Array:
    """An array of the objects."""
    table, result = _current.get(), np.empty(handles.size, object)
    for place, handle in enumerate(handles.ravel().tolist()):
        owner = table if handle >= _OF_A_RUN else _lasting
        if not 0 <= handle - owner.first < len(owner.objects):
            raise ValueError("expected strings, but arithmetic was done on them")
        result[place] = owner.objects[handle - owner.first]
    return result.reshape(handles.shape)
