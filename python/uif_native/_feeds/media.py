"""Makes feeds of the files that are not arrays: pictures, and for a model of the zoo texts and recordings."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._extras import require
from .._graph.ports import Port
from .._zoo import preprocessing
from .._zoo.catalogue import Entry
from . import images
from .conversion import blaming
from .sounds import read_sound
from .texts import lines_of, read_text
from .viewing import read_image

if TYPE_CHECKING:
    from PIL.Image import Image

_FULL_SIZE = 2**16  # No JPEG is wider, so none is decoded at a smaller scale, which would move its boxes.
_SOUNDS = {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav"}


def read_picture(source: Path | Image, options: argparse.Namespace) -> tuple[Image, list[str]]:
    return read_image(source, _FULL_SIZE, options.levels)


def refuse_image_options(entry: Entry, options: argparse.Namespace) -> None:
    for name, default in images.DEFAULTS.items():
        if name != "levels" and getattr(options, name) != default:
            raise ValueError(f"{entry.name} prepares pictures in its publisher's way: leave out --{name}")


class Media(NamedTuple):
    options: argparse.Namespace  # for images
    entry: Entry | None = None  # Its publisher's way replaces those.

    @property
    def _method(self) -> str:
        return str(self.entry.preprocessing["method"]) if self.entry else "picture"

    def suffixes(self) -> set[str]:
        """Of the files in a folder that are samples."""
        if self._method != "picture":
            return _SOUNDS if self._method == "recording" else {".txt"}
        pillow = require("PIL.Image", extra="zoo" if self.entry else "onnx")
        readable = {suffix for suffix, kind in pillow.registered_extensions().items() if kind in pillow.OPEN}
        return readable - {".h5", ".hdf"}  # Pillow only recognises those two.

    @property
    def takes_text(self) -> bool:
        return self._method not in ("picture", "recording")

    def picture(self, name: str, source: Path | Image, ports: Sequence[Port]) -> preprocessing.Feed:
        if self.entry is None:
            if len(ports) > 1:
                raise ValueError(
                    f"{name} is not an .npz file, which the inputs {[x.name for x in ports]} need"
                )
            return {ports[0].name: images.prepare(source, ports[0], self.options)[0]}
        if self._method != "picture":
            raise ValueError(f"{name} is a picture, which {self.entry.name} does not take")
        refuse_image_options(self.entry, self.options)
        require("PIL", extra="zoo")
        picture, _ = read_picture(source, self.options)
        with blaming(name):
            (feed,), _ = preprocessing.picture(self.entry, picture)
        return feed

    def feeds(self, path: Path, ports: Sequence[Port]) -> Iterator[tuple[str, preprocessing.Feed]]:
        """Each with where it came from."""
        name, entry = repr(str(path)), self.entry
        if entry is None or self._method == "picture":
            yield name, self.picture(name, path, ports)
        elif self._method == "recording":
            pieces, _ = preprocessing.recording(entry, read_sound(path, entry.preprocessing["rate"]))
            yield from ((name, feed) for feed in pieces)
        else:
            sentences = Sentences(entry)
            for number, line in enumerate(lines_of(read_text(path)), 1):
                yield from sentences.feeds(f"line {number} of {name}", line)


class Sentences:
    """Takes them in turn. For a model that ranks passages, the first one is the query."""

    def __init__(self, entry: Entry) -> None:
        self._tokenize, self._query = preprocessing.Tokenizer(entry), list[str]()
        self._ranks = entry.preprocessing["method"] == "query"

    def feeds(self, name: str, text: str) -> Iterator[tuple[str, preprocessing.Feed]]:
        """A blank text gives none."""
        if not (text := text.strip()):
            return
        if self._ranks and not self._query:
            self._query.append(text)
            return
        with blaming(name):
            (feed,), _ = self._tokenize(*self._query, text)
        yield name, feed
