"""A server's options and limits."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

from .._loading import thread_count
from .._spec.precision import resolve_for_model

TOKEN_VARIABLE = "UIF_NATIVE_TOKEN"
MEBIBYTE = 1 << 20
MOST_AXES = 16
MOST_JSON_VALUES = 1 << 23  # Each becomes a Python object, while every other request waits.
MOST_STRINGS = 1 << 20
LONGEST_HEAD = 1 << 16
SMALL_MESSAGE = 1 << 16
BODIES_AT_ONCE = 8  # The large messages that are held add up to no more than so many of the largest.


@dataclass(frozen=True)
class Settings:
    """Each is the option of `uif-native serve` that has its name."""

    device: str = "cpu"
    precision: str = "default"
    threads: int | None = None
    workers: int = 1
    max_batch: int = 64
    max_queue: int = 256
    max_body: float = 64
    max_tensor: float = 256
    timeout: float = 60
    poll: float = 1
    allow_load: bool = False
    log_requests: bool = False
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        resolve_for_model(self.precision)
        thread_count(self.threads, "--threads")
        self._check("workers", 1, 1024, int)
        self._check("max_batch", 1, 1 << 20, int)
        self._check("max_queue", 1, 1 << 20, int)
        self._check("max_body", 0.001, 2047, int, float)  # protobuf's own limit is 2 GiB.
        self._check("max_tensor", 0.001, 1 << 20, int, float)
        self._check("timeout", 0.001, 86400, int, float)
        self._check("poll", 0, 86400, int, float)
        token = self.token
        if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
            raise ValueError("the token must be one word of ASCII letters, digits and signs, and not empty")

    def _check(self, name: str, least: float, most: float, *types: type) -> None:
        value = getattr(self, name)
        if type(value) not in types or not least <= value <= most:
            kind = "a number" if float in types else "a whole number"
            raise ValueError(
                f"--{name.replace('_', '-')} must be {kind} from {least} to {most}, not {value!r}"
            )

    @cached_property
    def body_bytes(self) -> int:
        return math.ceil(self.max_body * MEBIBYTE)

    @cached_property
    def tensor_bytes(self) -> int:
        return math.ceil(self.max_tensor * MEBIBYTE)
