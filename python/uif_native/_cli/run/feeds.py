"""Turns the command line's files into feeds."""

from __future__ import annotations

import argparse
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..._formats.onnx.files import refuse_lfs_pointer
from ..._graph.ports import Port, accept, fits
from ..._spec.types import Array
from . import images


@dataclass
class Run:
    feed: dict[str, Array] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    descriptions: list[dict[str, str | None]] = field(default_factory=list)


def _read_array(path: Path, wanted: Port) -> tuple[Array, str]:
    try:
        # Mapped, so that a header cannot claim more than the file holds; and never unpickled.
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{str(path)!r} is truncated, or does not hold plain numbers ({error})") from None
    steps = []
    if array.dtype.kind == wanted.dtype.kind == "f" and array.dtype.name != wanted.dtype.name:
        steps.append(f"converted from {array.dtype.name}")
        array = array.astype(wanted.dtype)
    if not fits(wanted, array.shape) and fits(wanted, (1, *array.shape)):
        steps.append("batch axis added")
        array = array[None]
    return np.array(array), ", ".join(steps) or "unchanged"


def _read(path: Path, wanted: Port, options: argparse.Namespace) -> tuple[Array, str]:
    with path.open("rb") as file:
        start = file.read(64)
    refuse_lfs_pointer(start, repr(str(path)))
    if start.startswith(b"\x93NUMPY"):
        array, steps = _read_array(path, wanted)
    else:
        array, steps = images.prepare(path, wanted.name, wanted.shape or (), wanted.dtype, options)
    try:
        return accept(wanted, array), steps
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _random(wanted: Port, size: list[int] | None) -> tuple[Array, str]:
    """Sizes that may vary are 1 for the batch, and as for an image if there are four axes."""
    height, width = ((size or [224]) * 2)[:2]
    declared, defaults = wanted.shape or (), [1]
    if len(declared) == 4:
        channels_last = not isinstance(declared[1], int) and declared[3] in range(1, 5)
        defaults += [height, width, 3] if channels_last else [3, height, width]
    if wanted.shape is None or not all(isinstance(x, int) for x in declared[len(defaults) :]):
        raise ValueError(
            f"input {wanted.name!r} has no fixed shape ({list(declared)}): give a .npy file for it"
        )
    shape = [x if isinstance(x, int) else defaults[axis] for axis, x in enumerate(declared)]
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


def read_runs(ports: Sequence[Port], options: argparse.Namespace) -> list[Run]:
    runs = []
    for files in _assign(options.inputs, [x.name for x in ports]) if options.inputs else [{}]:
        run = Run(files=list(files.values()))
        for wanted in ports:
            path = files.get(wanted.name)
            run.feed[wanted.name], steps = (
                _read(path, wanted, options) if path else _random(wanted, options.size)
            )
            run.descriptions.append(
                {"name": wanted.name, "file": str(path) if path else None, "preprocessing": steps}
            )
        runs.append(run)
    return runs
