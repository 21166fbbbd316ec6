"""Optional dependencies."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

# Where the two names differ, the module's is often that of an unrelated package on PyPI.
_PACKAGES = {
    "PIL": "pillow",
    "ai_edge_litert": "ai-edge-litert",
    "elftools": "pyelftools",
    "ethosu": "ethos-u-vela",
    "google": "protobuf",
    "grpc": "grpcio",
}


def _command_for_installed_copy(extra: str) -> str | None:
    """An installer keeps the copy that it finds, whatever its source, and adds only the extra's packages.

    In another environment or for another version it would search an index for our name, so both are named.
    """
    from importlib import metadata  # It is slow to import.

    try:
        installed = metadata.distribution("uif-native")
    except metadata.PackageNotFoundError:
        return None
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    by_uv = (installed.read_text("INSTALLER") or "").strip() == "uv"  # Its environments have no pip.
    installer = f"uv pip install --python {python}" if by_uv else f"{python} -m pip install"
    return f'{installer} "uif-native[{extra}]=={installed.version}"'


def missing(module: str, *, extra: str) -> str:
    """One line that says how to install `module`."""
    top = module.partition(".")[0]
    command = _command_for_installed_copy(extra)
    fix = f"run {command}, or in a clone," if command else "in a clone of uif-native, run"
    return (
        f"this needs {_PACKAGES.get(top, top)}, which comes with uif-native's {extra!r} extra: "
        f'{fix} pip install ".[{extra}]"'
    )


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise  # It is installed, but broken.
        raise ImportError(missing(module, extra=extra), name=error.name) from None
