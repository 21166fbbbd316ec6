"""Strings and maps pass through a run as handles, so that any step can move them and compare them.

Equal strings have one handle, and the empty string's is 0. A model's own strings keep theirs for good, and
those that come up during a run are forgotten at its end.
"""

from __future__ import annotations

import threading
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._spec.narrow import HANDLE
from .._spec.types import Array

_OF_A_RUN = 1 << 62


class _Table:
    """As a context, it is this thread's for one run."""

    __slots__ = ("_token", "first", "handles", "objects")

    def __init__(self, first: int = _OF_A_RUN) -> None:
        self.first = first
        self.objects: list[Any] = []
        self.handles: dict[str, int] = {}

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *failure: object) -> None:
        _current.reset(self._token)

    def keep(self, item: Any) -> int:
        self.objects.append(item)
        return self.first + len(self.objects) - 1

    def handle(self, item: Any) -> int:
        text = item.decode() if isinstance(item, bytes) else item
        if not isinstance(text, str):
            raise TypeError(f"expected strings, not {item!r}")
        handle = self.handles.get(text, _lasting.handles.get(text))
        if handle is None:
            handle = self.handles[text] = self.keep(str(text))
        return handle


one_run = _Table
_lasting, _lock = _Table(0), threading.Lock()
_lasting.handle("")
_current: ContextVar[_Table] = ContextVar("uif_native.texts", default=_lasting)


def encode(strings: Any) -> Array:
    """The handles of an array or a list of strings."""
    array, table = np.asarray(strings, object), _current.get()
    items = array.ravel().tolist()
    with _lock if table is _lasting else nullcontext():
        handles = {item: table.handle(item) for item in set(items)}
    return np.fromiter(map(handles.__getitem__, items), HANDLE, len(items)).reshape(array.shape)


def keep(item: object) -> Array:
    """A scalar handle for any object."""
    table = _current.get()
    with _lock if table is _lasting else nullcontext():
        return np.array(table.keep(item), HANDLE)


def decode(handles: Array) -> Array:
    """An array of the objects."""
    recent, lasting = _current.get().objects, _lasting.objects
    try:
        found = [lasting[x] if x < _OF_A_RUN else recent[x - _OF_A_RUN] for x in handles.ravel().tolist()]
    except IndexError:
        raise ValueError("expected strings, but arithmetic was done on them") from None
    return np.fromiter(found, object, len(found)).reshape(handles.shape)
