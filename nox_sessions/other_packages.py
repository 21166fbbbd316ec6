"""Proves that other packages can build with our wheel. See docs/your-package.md."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

from ._engine_free import wheel_for
from ._tools import HOST, ROOT, on_path, require

# Each example, and what must hold for it when imported as `example`.
EXAMPLES = {
    "kernel_variants": "example.squared_distance(bytes(range(256)), bytes(256)) == 255 * 256 * 511 // 6",
    "whole_extension": "example.smooth(list(range(100))) == list(range(2, 98))",
}
CPUS = {"x86_64": {"Nehalem": "baseline", "Haswell": "avx2"}, "aarch64": {"cortex-a53": "baseline"}}


def _python(session: nox.Session, *arguments: str | Path, **variables: str) -> None:
    environment = {**on_path(), **variables}
    session.run(sys.executable, *arguments, env=environment, external=True, silent=True)


def _build(session: nox.Session, name: str, wheel: Path, folder: Path) -> Path:
    """In pip's isolated environment, where `uif-native` can only be our wheel."""
    shutil.copytree(ROOT / "examples/maintainers" / name, folder / name)
    constraints = folder / "constraints.txt"
    constraints.write_text(f"uif-native @ {wheel.as_uri()}\n")
    # Older versions of pip read the first variable, and newer ones the second.
    variables = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], str(constraints))
    _python(session, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder / name, **variables)
    return next(folder.glob(f"{name}-*.whl"))


@nox.session(venv_backend="none")
def other_packages(session: nox.Session) -> None:
    """Build, audit and run the examples for maintainers, with a wheel given after `--` or the checkout's."""
    qemu = require(session, f"qemu-{HOST}", "qemu-user")
    wheel = (
        Path(session.invoked_from, session.posargs[0]).resolve() if session.posargs else wheel_for(session)
    )
    with tempfile.TemporaryDirectory() as temporary, session.chdir(temporary):
        folder = Path(temporary)
        auditor, site = folder / "auditor", folder / "site"
        _python(session, "-m", "pip", "install", "--target", auditor, f"{wheel}[audit]")
        for name, check in EXAMPLES.items():
            example = _build(session, name, wheel, folder)
            if HOST == "x86_64":
                _python(session, "-m", "uif_native", "audit", example, PYTHONPATH=str(auditor))
            _python(session, "-m", "pip", "install", "--target", site, example)
            for cpu, variant in CPUS[HOST].items():
                code = f"import {name} as example; assert example.variant == {variant!r} and {check}"
                # -S leaves out every installed package: neither example needs uif-native to run.
                command = [qemu, "-cpu", cpu, os.path.realpath(sys.executable), "-S", "-c", code]
                session.run(*command, env={"PYTHONPATH": str(site)}, external=True, silent=True)
