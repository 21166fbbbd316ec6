"""Decides who runs a session, from the providers that it prefers."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from . import _real
from ._environment import PROVIDER, settings, warn

# These name AMD's GPUs, which are never a reason to hand a session over.
_AMD_GPUS = ("ROCMExecutionProvider", "MIGraphXExecutionProvider")

Preferences = Mapping[str, Mapping[Any, Any]]


class Choice(NamedTuple):
    theirs: Preferences | None = None  # What to ask of the real ONNX Runtime, if it is to run the session.
    obstacle: str = ""  # Why the real one could not be asked.


def _real_providers() -> list[str]:
    if not settings.stands_in:
        import_module(_real.NAME)  # In a child of a process that called `install`, this calls it too.
    if not settings.stands_in:
        _real.find()
    elif not settings.falls_back:
        return []
    return list(_real.switched().get_available_providers())


def choose(preferred: Preferences) -> Choice:
    """The first provider that either has decides. The real one is imported only if it might have that."""
    for name in preferred:
        if name == PROVIDER:
            break
        if name in _AMD_GPUS:
            continue
        try:
            available = _real_providers()
        except Exception as error:
            is_absent = isinstance(error, ImportError) and error.name == _real.NAME
            return Choice(obstacle="" if is_absent else f"the real ONNX Runtime fails to load: {error}")
        if name in available:
            return Choice({x: options for x, options in preferred.items() if x in available})
        if settings.stands_in and not settings.falls_back and _real.folders():
            return Choice(obstacle="with install(fallback=False), the real ONNX Runtime is not asked")
    return Choice()


def warn_of_unavailable(preferred: Preferences, choice: Choice) -> None:
    if others := [name for name in preferred if name != PROVIDER]:
        why = f" ({choice.obstacle})" if choice.obstacle else ""
        warn(f"{', '.join(others)}: not in the available providers, so uif-native uses {PROVIDER}{why}")


def warn_of_handing_over(preferred: Preferences, started: list[str]) -> None:
    lacking = [name for name in preferred if name not in started and name != PROVIDER]
    rest = f"; {', '.join(lacking)}: not available in either" if lacking else ""
    warn(f"uif-native lacks {started[0]}, so the real ONNX Runtime runs this session{rest}")
