"""What only a fresh process can measure. Linux only, because memory is read from /proc."""

from __future__ import annotations

import importlib
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from .job import OURS
from .race import Array
from .sessions import MODULES, Feed, open_session

T = TypeVar("T")


def in_fresh_process(function: Callable[[], T]) -> T:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function).result()


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


@dataclass
class FirstAnswer:
    outputs: list[Array]
    import_seconds: float
    seconds: float  # From the file to the outputs.
    peak_megabytes: float


def _first_answer(library: str, path: str, feed: Feed, threads: int, more_runs: int) -> FirstAnswer:
    start = time.perf_counter()
    importlib.import_module(MODULES[library])
    imported = time.perf_counter()
    session = open_session(library, path, threads)
    outputs = session.run(None, feed)
    answered = time.perf_counter()
    for _ in range(more_runs):
        session.run(None, feed)
    return FirstAnswer(outputs, imported - start, answered - imported, megabytes("VmHWM"))


def first_answer(library: str, path: str, feed: Feed, threads: int, *, more_runs: int = 0) -> FirstAnswer:
    return in_fresh_process(partial(_first_answer, library, path, feed, threads, more_runs))


def growth_megabytes(
    model: str | bytes, threads: int, warm_up: Iterable[Feed], feeds: Iterable[Feed]
) -> float:
    """How far `feeds` raise this process's resident memory."""
    session, sizes = open_session(OURS, model, threads), []
    for calls in (warm_up, feeds):
        for feed in calls:
            session.run(None, feed)
        sizes.append(megabytes("VmRSS"))
    return sizes[1] - sizes[0]
