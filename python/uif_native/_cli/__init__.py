"""The ``uif-native`` command. Each of its commands is the module of the same name in this folder."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from .._backends.gpu.errors import DeviceError

# Each module has add_arguments(parser) and main(args), and is imported only when its command is given.
_COMMANDS = {
    "cpuinfo": "show the CPU, the variant chosen for it, and why",
    "bench": "race a model against other runtimes, or time each usable variant beside NumPy",
    "build": "build any project's wheel for several CPU levels, as one wheel",
    "fuse": "make one wheel of the wheels for several CPU levels",
    "audit": "find out which CPUs a wheel or library will crash on",
    "run": "run a model",
    "serve": "serve models over HTTP and gRPC, in KServe's V2 protocol",
    "export": "write a model as a TFLite file, or compile it for an Ethos-U NPU",
    "zoo": "list the published models that can be given as zoo:NAME",
    "quantize": "write a model in int8 or in 16-bit floats, and measure what that does",
    "prune": "write a model with fewer channels, and measure what that does",
}


def _dispatch(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="uif-native", description="Run, shrink and serve models, and build one wheel for every CPU."
    )
    parser.add_argument("--version", action="version", version=f"uif-native {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    command = None
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            command = import_module(f".{name}", __name__)
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    if command is None:
        parser.print_help(sys.stderr)
        return 2
    return int(command.main(args))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label or a name may be in any script.
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `uif-native cpuinfo | head`; Python would flush and fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (DeviceError, ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        if sys.flags.dev_mode:  # python -X dev -m uif_native ... shows the traceback.
            raise
        print(f"uif-native: {str(error) or type(error).__name__}", file=sys.stderr)
        return 2
    return status
