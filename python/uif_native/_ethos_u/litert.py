"""Runs a file on LiteRT. That is done in a process of its own, because LiteRT aborts on some scales."""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._spec.types import Array
from .vela import last_words

Feed = Sequence[Array]
FAST = ("BUILTIN_WITHOUT_DEFAULT_DELEGATES",)
# The reference kernels are slow, but they are the ones that Vela imitates. They lack a few operators.
REFERENCE = ("BUILTIN_REF", *FAST)


class LiteRTError(ValueError):
    """Its text is only the cause."""


def answers(data: bytes, feeds: Iterable[Feed], kernels: Sequence[str]) -> Iterator[list[Array]]:
    command = [sys.executable, str(Path(__file__).with_name("litert_process.py")), *kernels]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        assert process.stdin and process.stdout
        try:
            pickle.dump(data, process.stdin)
            for feed in feeds:
                pickle.dump(feed, process.stdin)
                process.stdin.flush()
                yield pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            log.seek(0)
            printed = log.read().decode(errors="backslashreplace")
            raise LiteRTError(last_words(subprocess.CompletedProcess(command, status, "", printed))) from None
        finally:
            process.kill()
            with contextlib.suppress(OSError), process:  # Closing may flush to a pipe that has no reader.
                pass
