"""Turns the command line's files into feeds."""

from __future__ import annotations

import argparse
import tokenize
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..._graph.ir import Array
from ...onnx._files import refuse_lfs_pointer
from ...onnx._session import InferenceSession, _Input
from . import images


@dataclass
class Run:
    feed: dict[str, Array] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    descriptions: list[dict[str, str | None]] = field(default_factory=list)


def _read_array(path: Path, wanted: _Input) -> tuple[Array, str]:
    try:
        # Mapped, so that a header cannot claim more than the file holds; and never unpickled.
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{str(path)!r} is truncated, or does not hold plain numbers ({error})") from None
    steps = []
    if array.dtype.kind == wanted.dtype.kind == "f" and array.dtype.name != wanted.dtype.name:
        steps.append(f"converted from {array.dtype.name}")
        array = array.astype(wanted.dtype)
    if not wanted.fits(array.shape) and wanted.fits((1, *array.shape)):
        steps.append("batch axis added")
        array = array[None]
    return np.array(array), ", ".join(steps) or "unchanged"


def _read(path: Path, wanted: _Input, options: argparse.Namespace) -> tuple[Array, str]:
    with path.open("rb") as file:
        start = file.read(64)
    refuse_lfs_pointer(start, repr(str(path)))
    if start.startswith(b"\x93NUMPY"):
        array, steps = _read_array(path, wanted)
    else:
        array, steps = images.prepare(path, wanted.name, wanted.shape, wanted.dtype, options)
    try:
        return wanted.accept(array), steps
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _random(wanted: _Input, size: list[int] | None) -> tuple[Array, str]:
    """Sizes that may vary are 1 for the batch, and as for an image if there are four axes."""
    height, width = ((size or [224]) * 2)[:2]
    defaults = [1]
    if len(wanted.shape) == 4:
        channels_last = not isinstance(wanted.shape[1], int) and wanted.shape[3] in range(1, 5)
        defaults += [height, width, 3] if channels_last else [3, height, width]
    if not wanted.has_rank or not all(isinstance(x, int) for x in wanted.shape[len(defaults) :]):
        raise ValueError(
            f"input {wanted.name!r} has no fixed shape ({list(wanted.shape)}): give a .npy file for it"
        )
    shape = [x if isinstance(x, int) else defaults[axis] for axis, x in enumerate(wanted.shape)]
    values = np.random.default_rng(0).random(shape, np.float32) * (256 if wanted.dtype == np.uint8 else 1)
    return np.asarray(values, wanted.dtype), f"random data of shape {shape}"


def _assign(arguments: list[str], names: list[str]) -> list[dict[str, Path]]:
    """The files for each run, by input name."""
    given: list[tuple[str | None, Path]] = []
    for argument in arguments:
        name, equals, file = argument.partition("=")
        if equals and name not in names and not Path(argument).exists():
            raise ValueError(f"{argument!r} is not a file, and {name!r} is not one of the inputs {names}")
        given.append((name, Path(file)) if equals and name in names else (None, Path(argument)))
    if len(names) == 1:
        return [{names[0]: path} for _, path in given]
    unnamed = [name for name in names if name not in dict(given)]
    files = {name or unnamed.pop(0): path for name, path in given} if len(given) == len(names) else {}
    if len(files) != len(names) or not names:
        raise ValueError(f"the model needs one file for each of its inputs {names}, but got {arguments}")
    return [files]


def read_runs(session: InferenceSession, options: argparse.Namespace) -> list[Run]:
    runs = []
    for files in _assign(options.inputs, [x.name for x in session._inputs]) if options.inputs else [{}]:
        run = Run(files=list(files.values()))
        for wanted in session._inputs:
            path = files.get(wanted.name)
            run.feed[wanted.name], steps = (
                _read(path, wanted, options) if path else _random(wanted, options.size)
            )
            run.descriptions.append(
                {"name": wanted.name, "file": str(path) if path else None, "preprocessing": steps}
            )
        runs.append(run)
    return runs
