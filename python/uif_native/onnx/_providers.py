"""Decides who runs a session, from the providers that it prefers."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from .._backends import select
from .._backends.gpu.errors import DeviceError
from .._spec.precision import HALF
from . import _real
from ._environment import AMD_PROVIDERS, PROVIDER, settings, warn

Preferences = Mapping[str, Mapping[Any, Any]]


class Choice(NamedTuple):
    theirs: Preferences | None = None  # What to ask of the real ONNX Runtime, if it is to run the session.
    obstacle: str = ""  # Why a provider that was preferred could not be had.
    provider: str = PROVIDER  # These three are for a session that is ours.
    device: str = "cpu"
    precision: str = "default"

    @property
    def placement(self) -> tuple[str, str]:
        return self.device, self.precision


def _on_amd_gpu(name: str, options: Mapping[Any, Any]) -> Choice:
    """ONNX Runtime turns every option's value into text."""
    number = str(options.get("device_id", "")).strip()
    if number and not (number.isascii() and number.isdigit()):
        raise ValueError(
            f"{name}'s device_id must be a GPU's number, such as 0, not {options['device_id']!r}"
        )
    is_half = str(options.get("migraphx_fp16_enable")).strip().lower() in ("1", "true")
    device = select(f"hip:{number}" if number else "hip").name
    return Choice(provider=name, device=device, precision=HALF if is_half else "default")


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
    obstacle = ""
    for name in preferred:
        if name == PROVIDER:
            break
        if name in AMD_PROVIDERS:
            try:
                return _on_amd_gpu(name, preferred[name])
            except DeviceError as error:
                obstacle = str(error)
        try:
            available = _real_providers()
        except Exception as error:
            if not (isinstance(error, ImportError) and error.name == _real.NAME):
                obstacle = f"the real ONNX Runtime fails to load: {error}"
            continue
        if name in available:
            return Choice({x: options for x, options in preferred.items() if x in available})
        if settings.stands_in and not settings.falls_back and _real.folders():
            obstacle = obstacle or "with install(fallback=False), the real ONNX Runtime is not asked"
    return Choice(obstacle=obstacle)


def warn_of_unavailable(preferred: Preferences, choice: Choice) -> None:
    on_gpu = choice.provider != PROVIDER
    if others := [name for name in preferred if name != PROVIDER and not (on_gpu and name in AMD_PROVIDERS)]:
        why = f" ({choice.obstacle})" if choice.obstacle else ""
        warn(
            f"{', '.join(others)}: not in the available providers, so uif-native uses {choice.provider}{why}"
        )


def warn_of_handing_over(preferred: Preferences, started: list[str]) -> None:
    lacking = [name for name in preferred if name not in started and name != PROVIDER]
    rest = f"; {', '.join(lacking)}: not available in either" if lacking else ""
    warn(f"uif-native lacks {started[0]}, so the real ONNX Runtime runs this session{rest}")
