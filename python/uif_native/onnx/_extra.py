"""Checks for the `onnx` extra. Python imports the package before `__main__`, which could not catch this."""

import sys

from .._extras import require

try:
    require("google.protobuf", extra="onnx")
except ImportError as error:
    # While `python -m` looks for its module, "-m" stands in for that module's name.
    if sys.argv[:1] != ["-m"] or sys.orig_argv[-len(sys.argv)].removeprefix("-m") != __package__:
        raise
    print(f"python -m {__package__}: {error}", file=sys.stderr)
    sys.exit(2)
