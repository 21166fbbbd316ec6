"""The tests and the linters. See docs/testing.md."""

from __future__ import annotations

import os
import sys

import nox

from ._tools import LITERT, ROOT, TORCH, TRITON_CLIENT, check_spills, extras

# The tests compare with these, or examine what the build makes with them.
TEST_TOOLS = [LITERT, TORCH, "onnxruntime", "onnxscript", "msgpack", "cmake", "ninja"]
SERVER_TOOLS = [TRITON_CLIENT, "openapi-spec-validator", "pyyaml", "trustme"]
# Its tests export nothing, so they need no more.
ZOO_TOOLS = ["av", "huggingface_hub", "tokenizers<1"]
BACK_ENDS = ["setuptools>=70.1", "cython", "meson-python", "maturin"]  # for `uif-native build`
BUILD_SCRIPTS = [
    "noxfile.py",
    "nox_sessions",
    "packaging/check_spills.py",
    "packaging/check_wheel.py",
    "tests/emulation/bochs",
]
LINTERS = ["ruff==0.17.8", "mypy==2.5.0", "clang-format==23.1.5", "import-linter==2.18", "types-protobuf"]


@nox.session
def tests(session: nox.Session) -> None:
    """Install the package with this machine's compiler, and test it. Arguments go to pytest."""
    build_tools = nox.project.load_toml(ROOT / "pyproject.toml")["build-system"]["requires"]
    zig = ["ziglang>=0.17.1,<0.18; sys_platform == 'linux' and platform_machine == 'x86_64'"]
    session.install(
        "--no-compile",  # The tests import a small part of it all.
        *build_tools,
        *zig,
        *TEST_TOOLS,
        *ZOO_TOOLS,
        *SERVER_TOOLS,
        *BACK_ENDS,
        *extras("test", "audit", "onnx", "bfloat16", "tflite", "serve", "ethos-u"),
    )
    build = session.cache_dir / "tests"
    session.install(
        *(
            "--no-build-isolation",
            "--no-deps",
            "--force-reinstall",
            f"--config-settings=build-dir={build.resolve()}",
        ),
        "--config-settings=cmake.define.UIF_NATIVE_TESTS=ON",
        f"--config-settings=cmake.define.UIF_WERROR={'ON' if os.environ.get('CI') else 'OFF'}",
        ".",
    )
    if not session.posargs:
        program = "uif_native_tests.exe" if sys.platform == "win32" else "uif_native_tests"
        session.run(build / program, "--threads", "3", external=True)
    session.run(
        "python", "-m", "pytest", *session.posargs, env={"PYTHONPATH": None, "ORT_DISABLE_TELEMETRY": "1"}
    )
    if sys.platform == "linux" and os.environ.get("CI"):  # As with warnings, other compilers may differ.
        check_spills(session, build)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, strict mypy, import-linter and clang-format. With `-- --fix`, mend what they can."""
    fix = "--fix" in session.posargs
    session.install(*LINTERS, "nox", *extras("audit", "onnx", "bfloat16", "serve"))
    session.install("--no-deps", "--no-compile", TORCH)  # mypy only reads it.
    session.run("ruff", "check", *(["--fix"] if fix else []))
    session.run("ruff", "format", *([] if fix else ["--check"]))
    native = [
        str(path.relative_to(ROOT))
        for folder in ("benchmarks", "csrc", "examples", "packaging", "python", "tests")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in {".c", ".cpp", ".h", ".hip"} and "build" not in path.relative_to(ROOT).parts
    ]
    session.log(f"clang-format, on {len(native)} files")
    session.run("clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]), *native, log=False)
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": str(ROOT / "python")})
    session.run("mypy", env={"PYTHONPATH": None})
    session.run("mypy", *BUILD_SCRIPTS, env={"PYTHONPATH": None})
