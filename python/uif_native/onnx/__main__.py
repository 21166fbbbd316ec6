"""`python -m uif_native.onnx`: runs a program whose `import onnxruntime` gives uif-native."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from importlib.util import find_spec

from ._install import install


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m uif_native.onnx",
        usage="%(prog)s [--no-fallback] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a program that was written for ONNX Runtime, on uif-native.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--no-fallback", action="store_true", help="never hand a session to the real ONNX Runtime")
    add("-m", dest="is_module", action="store_true", help="the program is a module, as for python -m")
    add("program", metavar="SCRIPT", help="all that follows it is the program's own")
    return parser


def _has_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # Its package is there, but broken.
        return False


def main() -> None:
    parser, words = _parser(), sys.argv[1:]
    end = next((index + 1 for index, word in enumerate(words) if not word.startswith("-")), len(words))
    options = parser.parse_args(words[:end])
    program = options.program
    sys.argv = [program, *words[end:]]
    if not options.is_module:
        if not os.path.exists(program):
            parser.error(f"there is no script {program!r}; for a module, use -m {program}")
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path[0] = os.path.dirname(os.path.realpath(program))  # as Python itself has it
    install(fallback=not options.no_fallback)
    if not options.is_module:
        runpy.run_path(program, run_name="__main__")
    elif _has_module(program):
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        parser.error(f"there is no module {program!r}")


if __name__ == "__main__":
    main()
