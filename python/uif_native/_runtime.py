"""The variant and the number of threads in use.

This does without contextlib, threading and typing, which would take longer to import than all the rest.
"""

from __future__ import annotations

import _thread
import os

from ._core import runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

_chosen_at_import = runtime.variant()
_open_blocks: list[_VariantBlock] = []  # Oldest first. Blocks in different threads may end in any order.
_lock = _thread.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def variant() -> str:
    """The name of the CPU variant in use, such as ``"avx2"``."""
    return runtime.variant()


def variants() -> tuple[str, ...]:
    """The variants that this machine can run, slowest first."""
    return tuple(runtime.variants())


def use_variant(name: str) -> AbstractContextManager[None]:
    """Use another variant inside a ``with`` block, in every thread of the process.

    Raises ValueError, with the reason, if there is no such variant or this machine cannot run it.
    """
    if not isinstance(name, str):
        raise TypeError(f"a variant's name is a string, one of {variants()}, not {name!r}")
    return _VariantBlock(runtime.find_variant(name))


class _VariantBlock:
    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        with _lock:
            _open_blocks.append(self)
            runtime.select_variant(self.name)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _open_blocks.remove(self)
            runtime.select_variant(_open_blocks[-1].name if _open_blocks else _chosen_at_import)


def get_num_threads() -> int:
    """The most threads that one call will use, the caller's included."""
    return runtime.thread_count()[0]


def set_num_threads(n: int) -> None:
    """Set the most threads that one call will use, for the whole process. Results do not depend on it."""
    problem = f"the number of threads must be a whole number from 1 to {runtime.MAX_THREADS}, not {n!r}"
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(problem)
    if not 1 <= n.__index__() <= runtime.MAX_THREADS:
        raise ValueError(problem)
    runtime.set_num_threads(n.__index__())
