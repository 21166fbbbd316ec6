"""Builds a manylinux_2_17 wheel with zig's clang, then follows the steps in packaging/cibuildwheel.toml."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nox

from . import _debian
from ._tools import (
    CACHE,
    HOST,
    ROOT,
    environment,
    made_once,
    on_path,
    pinned_tools,
    require,
    tools,
    zig_options,
)

CONFIGURATION = ROOT / "packaging/cibuildwheel.toml"
WHEEL_SOURCES = [
    "CMakeLists.txt",
    "LICENSE",
    "README.md",
    "pyproject.toml",
    "csrc",
    "packaging",
    "python",
    "tests/native",
]
# A release must not take up the flags, or lose the GPU kernels, by whatever the shell has set.
IGNORED_VARIABLES = ["CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS", "UIF_NATIVE_HIP"]


@dataclass(frozen=True)
class Target:
    """A CPython on this machine, and the architecture to build for."""

    python: str
    version: str
    abi: str  # "311", or "314t" when free-threaded
    include: str
    architecture: str

    @classmethod
    def find(cls, session: nox.Session, python: str = sys.executable, architecture: str = HOST) -> Target:
        path = shutil.which(python) or shutil.which(f"python{python}")
        if path is None:
            session.error(
                f"There is no python{python} on PATH; give a version that is, or an interpreter's path"
            )
        question = (
            "import json, sys, sysconfig as s; print(json.dumps([sys.executable, s.get_python_version(), "
            "s.get_config_var('SOABI').split('-')[1], s.get_path('include')]))"
        )
        answer = subprocess.run([path, "-c", question], capture_output=True, text=True)
        if answer.returncode:
            session.error(f"{path} is not a working CPython:\n{answer.stderr}")
        executable, version, abi, include = json.loads(answer.stdout)
        if not Path(include, "Python.h").exists():
            session.error(f"{path} has no headers; on Debian, run: apt-get install python{version}-dev")
        return cls(executable, version, abi, include, architecture)

    @property
    def name(self) -> str:
        return f"cp{self.abi}-{self.architecture}"

    @property
    def build_folder(self) -> Path:
        return CACHE / f"build-{self.name}"


def setting(name: str) -> Any:
    table = nox.project.load_toml(CONFIGURATION)["tool"]["cibuildwheel"]
    return table["linux"].get(name, table.get(name))


def run_step(session: nox.Session, name: str, env: dict[str, str | None], **places: Path) -> None:
    """Runs a command of the shared configuration in an empty folder, as cibuildwheel would."""
    command = setting(name).format_map(
        {key: shlex.quote(str(path)) for key, path in {"project": ROOT, **places}.items()}
    )
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("sh", "-c", command, env=env, external=True)


def source_date_epoch() -> str:
    """The date that the wheel's files carry: the commit's, unless it is set. Outside git, a fixed one."""
    if "SOURCE_DATE_EPOCH" in os.environ:
        return os.environ["SOURCE_DATE_EPOCH"]
    if (ROOT / ".git").exists() and shutil.which("git"):
        return subprocess.check_output(["git", "-C", ROOT, "log", "-1", "--format=%ct"], text=True).strip()
    return "1767225600"


def _debian_header_shim(target: Target, folder: Path) -> Path:
    """Debian's pyconfig.h includes <TRIPLET/pythonX.Y/pyconfig.h>, which is not on zig's search path."""
    include = Path(target.include)
    real = include.parent / f"{HOST}-linux-gnu" / include.name
    link = folder / "include" / f"{target.architecture}-linux-gnu" / include.name
    link.parent.mkdir(parents=True, exist_ok=True)
    if real.exists() and not link.exists():
        link.symlink_to(real)  # x86-64 and aarch64 agree on every size and byte order in it
    return folder / "include"


def build(session: nox.Session, target: Target, source: Path, build_folder: Path, output: Path) -> Path:
    """Compiles and repairs the project in `source`. The build folder also gets the C++ test program."""
    programs = builder = tools(session)
    if os.path.realpath(target.python) != os.path.realpath(sys.executable):
        builder = environment(session, f"tools-cp{target.abi}", *pinned_tools(), python=target.python)
    options = [
        *zig_options(session, f"{target.architecture}-linux-gnu.2.17"),
        f"-DCMAKE_CXX_FLAGS=-isystem {shlex.quote(str(_debian_header_shim(target, build_folder)))}",
        f"-DUIF_MODULE_SUFFIX=.cpython-{target.abi}-{target.architecture}-linux-gnu.so",
        "-DUIF_NATIVE_TESTS=ON",
        "-DUIF_WERROR=ON",
    ]
    env = {
        **dict.fromkeys(IGNORED_VARIABLES),
        **on_path(programs),
        "SOURCE_DATE_EPOCH": source_date_epoch(),
        "_PYTHON_HOST_PLATFORM": f"linux-{target.architecture}",
    }
    session.log(f"Compiling {target.name}. The first build for an architecture takes a few minutes.")
    with tempfile.TemporaryDirectory() as unrepaired:
        session.run(
            *(builder / "python", "-m", "build", "--wheel", "--no-isolation", "--outdir", unrepaired),
            *(f"-Cbuild-dir={build_folder}", f"-Ccmake.args={';'.join(options)}", source),
            env=env,
            external=True,
            silent=True,
            log=False,
        )
        (wheel,) = Path(unrepaired).iterdir()
        run_step(session, "repair-wheel-command", env, wheel=wheel, dest_dir=output)
    (wheel,) = output.glob("*.whl")
    if f"manylinux_2_17_{target.architecture}" not in wheel.name:
        session.error(f"{wheel.name} needs a newer glibc than 2.17")
    return wheel


def _fingerprint() -> str:
    digest = hashlib.sha256(source_date_epoch().encode())
    for name in WHEEL_SOURCES:
        for path in [ROOT / name, *sorted((ROOT / name).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def wheel_for(session: nox.Session, target: Target | None = None) -> Path:
    """The checkout's repaired wheel, by default for this Python and machine. It is built only if stale."""
    if sys.platform != "linux":
        session.error("The engine-free build needs Linux")
    target = target or Target.find(session)
    with made_once(f"wheel-{target.name}", _fingerprint()) as (folder, stale):
        return (
            build(session, target, ROOT, target.build_folder, folder) if stale else next(folder.glob("*.whl"))
        )


def audit(session: nox.Session, wheel: Path) -> None:
    programs = environment(session, "audit", *setting("audit-requires"))
    run_step(session, "audit-command", on_path(programs), wheel=wheel)


def install(
    session: nox.Session, target: Target, folder: Path, *requirements: str | Path, glibc: int = 28
) -> None:
    """Installs into a bare folder, for a Python that may only run under emulation."""
    platforms = [f"manylinux_2_{minor}" for minor in range(17, glibc + 1)] + ["manylinux2014"]
    session.run(
        *(tools(session) / "python", "-m", "pip", "install", "--target", folder, "--only-binary=:all:"),
        *(f"--python-version={target.version}", f"--abi=cp{target.abi}"),
        *(f"--platform={platform}_{target.architecture}" for platform in platforms),
        *requirements,
        env=on_path(),
        external=True,
        silent=True,
        log=False,
    )


def emulated_python(session: nox.Session, target: Target) -> tuple[list[str], str]:
    """QEMU's command line, and the interpreter for it to run."""
    qemu = require(session, f"qemu-{target.architecture}", "qemu-user")
    if target.architecture == HOST:
        return [qemu], os.path.realpath(target.python)
    root = _debian.python_root(session, target.version, target.architecture)
    return [qemu, "-L", str(root)], str(root / f"usr/bin/python{target.version}")


def test(session: nox.Session, target: Target, wheel: Path) -> None:
    """Installs the wheel in a new environment outside the checkout, and runs the shared test there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = folder / "bin"
        env = on_path(programs)
        if target.architecture == HOST:
            session.run(target.python, "-m", "venv", folder, external=True)
            session.run(
                programs / "python", "-m", "pip", "install", wheel, env=env, external=True, silent=True
            )
            session.run(programs / "uif-native", "cpuinfo", env=env, external=True)
        else:
            qemu, python = emulated_python(session, target)
            install(session, target, folder / "site", wheel)
            env["PYTHONPATH"] = str(folder / "site")
            programs.mkdir()
            (programs / "python").write_text(f'#!/bin/sh\nexec {shlex.join([*qemu, python])} -S "$@"\n')
            (programs / "python").chmod(0o755)
            session.log(f"Testing under {Path(qemu[0]).name}")
        run_step(session, "test-command", env, wheel=wheel)
