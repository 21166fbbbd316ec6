"""The real ONNX Runtime, kept out of sight while we have its name."""

from __future__ import annotations

import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from ._environment import settings

NAME = "onnxruntime"
# It states a version in an .egg-info file, because build tools leave a .dist-info folder out of a wheel.
STAND_IN = Path(__file__).with_name("_stand_in")
# The parts of it that we replace. The others are tools, which are written in Python on top of these.
_ENGINE = ("capi", "backend")

_lock = threading.RLock()
_spec: ModuleSpec | None = None
_module: ModuleType | None = None


def take_engine_modules() -> dict[str, ModuleType]:
    """Takes them out of `sys.modules`, whoever's they are."""
    parts = {name: name.split(".") for name in list(sys.modules)}
    names = [name for name, x in parts.items() if x[0] == NAME and (len(x) == 1 or x[1] in _ENGINE)]
    return {name: sys.modules.pop(name) for name in names}


def find() -> None:
    """Notes where it is, without importing it. Call this before taking its name."""
    global _spec, _module
    imported = sys.modules.get(NAME)
    if imported is not None and hasattr(imported, "InferenceSession"):
        _spec, _module = getattr(imported, "__spec__", None), imported
        return
    spec = PathFinder.find_spec(NAME, [x for x in sys.path if not Path(x).is_relative_to(STAND_IN)])
    # A folder of that name, left by an uninstaller, has no origin.
    _spec = spec if spec and spec.origin and spec.submodule_search_locations else None


def folders() -> list[str]:
    """Where its package is: nowhere, if it is not installed."""
    return list(_spec.submodule_search_locations or ()) if _spec else []


def load() -> ModuleType:
    """Raises ImportError if it is not installed."""
    global _module
    with _lock:
        if _module is None:
            if _spec is None or _spec.loader is None:
                raise ImportError(f"the real {NAME} is not installed", name=NAME)
            ours = take_engine_modules()  # It imports its own parts by their full names.
            try:
                module = sys.modules[NAME] = module_from_spec(_spec)
                _spec.loader.exec_module(module)
            finally:
                take_engine_modules()
                sys.modules.update(ours)
            _module = module
        return _module


def switched() -> ModuleType:
    """As `load`, with the logging, telemetry and seed switches that we were given."""
    module = load()
    for function, arguments in settings.switches.values():
        getattr(module, function)(*arguments)
    return module
