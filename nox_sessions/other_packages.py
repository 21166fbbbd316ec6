"""Proves that other packages can build with our wheel. See docs/any-package.md and docs/your-package.md."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import nox

from ._engine_free import wheel_for
from ._tools import HOST, ROOT, made_once, on_path, require

# Each example, and what must hold for it once it is imported.
CHECKS = {
    "kernel_variants": "squared_distance(bytes(range(256)), bytes(256)) == 255 * 256 * 511 // 6",
    "whole_extension": "smooth(list(range(100))) == list(range(2, 98))",
    "plain_setuptools": "count_bits(bytes(range(256))) == 1024",
}
CPUS = {"x86_64": {"Nehalem": "baseline", "Haswell": "avx2"}, "aarch64": {"cortex-a53": "baseline"}}
# Each has a program in tests/fuse/published, which checks its answers and prints its time.
PUBLISHED = {"annoy": "1.17.3", "hnswlib": "0.8.0", "scikit-fmm": "2025.6.23", "pykdtree": "1.4.3"}
ANNOYS_GAIN = 2.0


def _our_wheel(session: nox.Session) -> Path:
    given = [argument for argument in session.posargs if argument.endswith(".whl")]
    return Path(session.invoked_from, given[0]).resolve() if given else wheel_for(session)


def _line_for_cibuildwheel(wheel: Path, **places: Path) -> str:
    """As the manual gives it."""
    manual = (ROOT / "docs/any-package.md").read_text()
    (line,) = re.findall(r'^repair-wheel-command = "(.*)"$', manual, re.MULTILINE)
    line = line.replace("'{project}/THE.whl[audit]'", shlex.quote(f"{wheel}[audit]"))
    return str(line.format_map({name: shlex.quote(str(path)) for name, path in places.items()}))


@nox.session(reuse_venv=False)
def other_packages(session: nox.Session) -> None:
    """Build, audit, freeze and run the examples, with a wheel given after `--` or the checkout's."""
    qemu, wheel = require(session, f"qemu-{HOST}", "qemu-user"), _our_wheel(session)
    with tempfile.TemporaryDirectory() as temporary, session.chdir(temporary):
        folder = Path(temporary)
        shutil.copytree(ROOT / "examples/maintainers", folder, dirs_exist_ok=True)
        # So that `uif-native` can only be our wheel. Older versions of pip read only the first variable.
        Path("constraints.txt").write_text(f"uif-native @ {wheel.as_uri()}\n")
        constraints = dict.fromkeys(
            ["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], str(folder / "constraints.txt")
        )

        def run(*command: str | Path, **variables: str) -> list[str]:
            """Returns the last words printed, one for each example."""
            env = {**constraints, **variables, "PYTHONPATH": None}
            return str(session.run(*command, env=env, external=True, silent=True)).split()[-len(CHECKS) :]

        line = _line_for_cibuildwheel(wheel, package=folder / "plain_setuptools", dest_dir=folder / "dist")
        run("sh", "-c", line)
        run("pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./kernel_variants", "./whole_extension")
        if HOST == "x86_64":
            run("uif-native", "audit", "dist")
        run("pip", "install", "pyinstaller", *folder.glob("dist/*.whl"))
        run("pip", "uninstall", "--yes", "uif-native")  # No example needs it to run.

        Path("app").mkdir()
        with session.chdir("app"):
            lines = [
                f"import {name}\nassert {name}.{check}\nprint({name}.variant)\n"
                for name, check in CHECKS.items()
            ]
            Path("app.py").write_text("".join(lines))
            run("pyinstaller", "app.py")
            for cpu, variant in CPUS[HOST].items():
                chosen = run(qemu, "-cpu", cpu, Path(session.bin, "python"), "app.py")
                if set(chosen) != {variant}:
                    session.error(f"On {cpu}, the examples should have chosen {variant}, not {chosen}")
            # The frozen program restarts itself, and so would escape QEMU.
            lowest = {"UIF_NATIVE_LEVEL": HOST, "WHOLE_EXTENSION_CPU": "baseline"}
            for forced in ({}, lowest):
                if run("dist/app/app", **forced) != run("python", "app.py", **forced):
                    session.error(f"With {forced}, the frozen examples chose other builds")


def _source_archive(session: nox.Session, name: str) -> Path:
    requirement = f"{name}=={PUBLISHED[name]}"
    with made_once(f"source-{name}", requirement) as (folder, stale):
        if stale:
            session.run(
                "pip", "download", "--no-deps", "--no-binary", name, "-d", folder, requirement, silent=True
            )
        return next(folder.iterdir())


@nox.session
def published_packages(session: nox.Session) -> None:
    """Build, audit, test and time published source archives. After `--`: their names, or our wheel."""
    if sys.platform != "linux":
        session.error("uif-native build needs Linux")
    wheel = _our_wheel(session)
    session.install(f"{wheel}[audit]", env=on_path())
    session.install("--force-reinstall", "--no-deps", str(wheel), env=on_path())
    for name in [name for name in PUBLISHED if name in session.posargs] or PUBLISHED:
        program = shlex.join(["python", str(ROOT / f"tests/fuse/published/use_{name.replace('-', '_')}.py")])
        with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as answer:
            arguments = [
                str(_source_archive(session, name)),
                "--test",
                program,
                "--bench",
                program,
                "-o",
                output,
            ]
            session.run(
                *("uif-native", "build", *arguments, "--json"),
                env={"PYTHONPATH": None},
                stdout=answer,
                stderr=None,
                success_codes=[0, 1],
            )
            answer.seek(0)
            report = json.load(answer)
        if not report["passed"]:
            session.error(json.dumps(report, indent=2))
        emulated = [run["cpu"] for run in report["tests"] if run["cpu"] and run["outcome"] == "ok"]
        session.log(f"{name}: {report['bytes'] / 1e6:.2f} MB; it works here and on {', '.join(emulated)}")
        gains = {timing["level"]: timing["gain"] for timing in report["bench"] if timing["gain"]}
        session.log(", ".join(f"{level} {gain:.2f}x" for level, gain in gains.items()))
        if HOST == "x86_64" and not {"qemu64", "Nehalem"} & set(emulated):
            session.error(f"{name} ran on no old CPU")
        if HOST == "x86_64" and name == "annoy" and [*gains.values()][-1] < ANNOYS_GAIN:
            session.error(f"annoy should be at least {ANNOYS_GAIN} times as fast on this CPU as at x86-64")
