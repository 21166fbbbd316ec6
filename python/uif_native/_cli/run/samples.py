"""Turns the command line's pictures, texts and recordings into feeds for a model of the zoo."""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._extras import require
from ..._feeds.conversion import blaming
from ..._feeds.media import read_picture, refuse_image_options
from ..._feeds.sounds import read_sound
from ..._feeds.texts import lines_of, read_text
from ..._zoo import entry_of, preprocessing
from ..._zoo.catalogue import Entry, find
from .feeds import Run

_ARRAYS = (".npy", ".npz", ".json")


@dataclass
class Sample(Run):
    """`feed` is the first of its pieces, of which only a long recording has several."""

    pieces: list[preprocessing.Feed] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)  # of a picture


@dataclass
class Samples:
    """They can be gone through once. Files after the first are read only then, so that few are in memory."""

    entry: Entry
    files: list[Path]
    count: int
    first: Sample
    others: Iterator[Sample]

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain([self.first], self.others)


def entry_for(options: argparse.Namespace) -> Entry | None:
    return entry_of(options.model) if options.like is None else find(options.like)


def read_samples(options: argparse.Namespace) -> Samples | None:
    """None for a model that is not of the zoo, or is given arrays, or is given nothing."""
    if (entry := entry_for(options)) is None:
        return None
    if options.length == options.default_of("length"):  # Far too short for a random sound: take a second.
        options.length = entry.preprocessing.get("rate", options.length)
    sole = f"{entry.inputs[0]}=" * (len(entry.inputs) == 1)
    arguments = [x.removeprefix(sole) for x in options.inputs]
    arrays = [x for x in arguments if _is_array(x, entry)]
    if arrays == arguments:
        return None
    if arrays:
        raise ValueError(f"{arrays[0]!r} is fed as it is, and other inputs are prepared: run them apart")
    if entry.preprocessing["method"] in ("text", "query"):
        return _from_texts(entry, arguments)
    return _from_files(entry, list(map(Path, arguments)), options)


def _is_file(argument: str) -> bool:
    """A word stays a word though a file has its name, and a mistyped file's name does not become a text."""
    suffix = os.path.splitext(argument)[1].lower()
    if os.path.exists(argument) and not os.path.isdir(argument):
        return bool(suffix or os.path.dirname(argument))
    return suffix in (".txt", *_ARRAYS) and len(argument.split()) == 1


def _is_array(argument: str, entry: Entry) -> bool:
    is_named = argument.startswith(tuple(f"{name}=" for name in entry.inputs))
    return is_named or (argument.lower().endswith(_ARRAYS) and _is_file(argument))


def _sample(entry: Entry, path: Path | None, pieces: list[preprocessing.Feed], steps: str) -> Sample:
    description = {"name": entry.inputs[0], "file": str(path) if path else None, "preprocessing": steps}
    return Sample(pieces[0], descriptions=[description], pieces=pieces)


def _from_files(entry: Entry, paths: list[Path], options: argparse.Namespace) -> Samples:
    method = entry.preprocessing["method"]
    for path in paths:
        if not os.path.exists(path) or path.is_dir():
            raise ValueError(f"{str(path)!r:.80} is not a file: {entry.name} takes that of a {method}")
    samples = (
        _from_sound(entry, x) if method == "recording" else _from_image(entry, x, options) for x in paths
    )
    return Samples(entry, paths, len(paths), next(samples), samples)


def _from_sound(entry: Entry, path: Path) -> Sample:
    sound = read_sound(path, entry.preprocessing["rate"])
    return _sample(entry, path, *preprocessing.recording(entry, sound))


def _from_image(entry: Entry, path: Path, options: argparse.Namespace) -> Sample:
    refuse_image_options(entry, options)
    require("PIL", extra="zoo")
    image, notes = read_picture(path, options)
    with blaming(path):
        pieces, steps = preprocessing.picture(entry, image)
    sample = _sample(entry, path, pieces, ", ".join([*notes, steps]))
    sample.size = image.size
    return sample


def _texts(arguments: list[str]) -> Iterator[tuple[Path | None, str]]:
    for argument in arguments:
        path = Path(argument) if _is_file(argument) else None
        texts = [x.strip() for x in (lines_of(read_text(path)) if path else [argument]) if x.strip()]
        if not texts:
            raise ValueError(f"{argument!r} is empty: give a sentence, or a file with one on each line")
        if not path and argument.encode(errors="replace").decode() != argument:
            raise ValueError(f"{argument!a:.80} is not valid text: set the terminal to UTF-8")
        yield from ((path, text) for text in texts)


def _from_texts(entry: Entry, arguments: list[str]) -> Samples:
    texts = list(_texts(arguments))
    files = list({path for path, _ in texts if path})
    query = [texts.pop(0)[1]] if entry.preprocessing["method"] == "query" else []
    if not texts:
        raise ValueError(f"{entry.name} takes a query and then passages, but got only {query[0]!r:.80}")
    tokenize, samples = preprocessing.Tokenizer(entry), []
    for path, text in texts:
        with blaming(f"{text!r:.60}"):
            samples.append(_sample(entry, path, *tokenize(*query, text)))
        samples[-1].descriptions[0]["text"] = text
    return Samples(entry, files, len(samples), samples[0], iter(samples[1:]))
