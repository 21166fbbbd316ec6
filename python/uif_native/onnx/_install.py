"""`install`, which makes `import onnxruntime` give this package."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _real
from ._environment import settings
from ._real import NAME, STAND_IN
from ._session import InferenceSession

_PACKAGE = "uif_native.onnx"
_TOOLS = ("quantization", "transformers", "tools", "datasets")


def install(fallback: bool = True) -> None:
    """From now on, `import onnxruntime` gives uif-native, here and in `multiprocessing`'s children.

    A module that has already imported the real one keeps it. A second call only changes `fallback`.

    Args:
        fallback: Whether the real ONNX Runtime, if it is installed, gets a model that uif-native refuses,
            and a session that prefers a provider which only it has. Either comes with a warning.
    """
    if not settings.stands_in:
        _real.find()
        sys.meta_path.insert(0, _Finder())
    settings.stands_in, settings.falls_back = True, bool(fallback)
    _lead_the_path(settings.falls_back)
    if getattr(sys.modules.get(NAME), "InferenceSession", None) is not InferenceSession:
        modules = _stand_ins()
        _real.take_engine_modules()
        sys.modules.update(modules)


def _lead_the_path(fallback: bool) -> None:
    """There `importlib.metadata` finds a version; and a child, which inherits the path, finds us."""
    others = [entry for entry in sys.path if not Path(entry).is_relative_to(STAND_IN)]
    ours = [STAND_IN / "with_fallback", STAND_IN] if fallback else [STAND_IN]
    # Scripts take the first entry for their own folder, so it stays first unless it holds the real one.
    place = int(bool(others) and not os.path.exists(os.path.join(others[0], NAME)))
    sys.path[:] = [*others[:place], *map(str, ours), *others[place:]]


def _stand_ins() -> dict[str, ModuleType]:
    package, capi = import_module(_PACKAGE), import_module(f"{_PACKAGE}.capi")
    spec = ModuleSpec(NAME, None, origin=package.__file__, is_package=True)
    spec.submodule_search_locations, spec.has_location = _real.folders(), True  # where its tools are
    module = module_from_spec(spec)
    vars(module).update(capi.onnxruntime_pybind11_state._INTERFACE, capi=capi, __doc__=package.__doc__)
    for tool in _TOOLS:
        if f"{NAME}.{tool}" in sys.modules:
            setattr(module, tool, sys.modules[f"{NAME}.{tool}"])
    parts = {f"{NAME}.capi.{name}": getattr(capi, name) for name in capi.__all__}
    return {NAME: module, f"{NAME}.capi": capi, **parts}


class _Finder:
    """For `onnxruntime.backend`, which is too slow to import beforehand, and for tools that are missing."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name == f"{NAME}.backend":
            loader: Any = self
            return ModuleSpec(name, loader)
        if name.startswith(f"{NAME}.") and name.removeprefix(f"{NAME}.") in _TOOLS and not _real.folders():
            raise ModuleNotFoundError(
                f"{name} is one of ONNX Runtime's own tools, and uif-native stands in only for its engine:"
                f" run pip install {NAME}",
                name=NAME,
            )
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"{_PACKAGE}.backend")
