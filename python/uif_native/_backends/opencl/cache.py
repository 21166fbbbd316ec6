"""Compiled kernels and tuned tiles on disk, in a folder for each device and driver."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

VARIABLE = "UIF_NATIVE_CACHE"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


class Cache:
    """An entry is only ever a shortcut: one that is missing, damaged or cannot be written is made again."""

    def __init__(self, identity: str) -> None:
        root = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("uif-native", appauthor=False)
        self.folder = Path(root, "opencl", _digest(identity.encode())[:16].decode())

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / f"{_digest(key.encode())[:32].decode()}.{kind}"

    def load(self, kind: str, key: str) -> bytes | None:
        try:
            checksum, _, data = self._path(kind, key).read_bytes().partition(b"\n")
        except OSError:
            return None
        # A driver may crash on a damaged binary, so none ever sees one.
        return data if checksum == _digest(key.encode() + data) else None

    def store(self, kind: str, key: str, data: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as private:  # Other processes may be reading.
                (whole := Path(private, "entry")).write_bytes(_digest(key.encode() + data) + b"\n" + data)
                whole.replace(self._path(kind, key))
