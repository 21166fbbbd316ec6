"""The times of a session's runs, saved in the form of ONNX Runtime's profiles."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._spec.steps import Launch
from ._environment import PROVIDER, warn

_MOST_EVENTS = 1_000_000  # as in ONNX Runtime


class Profile:
    def __init__(self, prefix: str | os.PathLike[str], provider: str) -> None:
        self._provider = provider
        stamp = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self.path = f"{os.fspath(prefix)}_{stamp}.json"
        self.start_time_ns = time.time_ns()
        self._target = os.path.abspath(self.path)
        self._origin = time.perf_counter()
        self._events: list[dict[str, Any]] = []

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._add("Session", name, start, time.perf_counter(), {})

    @contextmanager
    def run(self) -> Iterator[list[Launch]]:
        """Yields the list for a run's launches. Only their lengths are measured, so they lie end to end."""
        launches: list[Launch] = []
        with self.span("model_run"), self.span("SequentialExecutor::Execute"):
            start = time.perf_counter()
            yield launches
        for step, group in itertools.groupby(launches, lambda launch: launch.step):
            parts = list(group)
            facts = {
                "op_name": parts[0].operator,
                "provider": PROVIDER if parts[0].device == "cpu" else self._provider,
                "node_index": str(step),
                "algorithm": "; ".join(dict.fromkeys(part.algorithm for part in parts)),
            }
            end = start + sum(part.seconds for part in parts)
            self._add("Node", f"{parts[0].name}_kernel_time", start, end, facts)
            start = end

    def save(self) -> str:
        events, self._events = self._events, []
        if len(events) >= _MOST_EVENTS:
            warn(f"the profile {self.path!r} holds only the first {_MOST_EVENTS} events")
        with open(self._target, "w", encoding="utf-8") as file:
            file.write("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
        return self.path

    def _add(self, category: str, name: str, start: float, end: float, facts: dict[str, str]) -> None:
        if len(self._events) < _MOST_EVENTS:
            first, last = (int((moment - self._origin) * 1e6) for moment in (start, end))
            where = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append(
                where | {"dur": last - first, "ts": first, "ph": "X", "name": name, "args": facts}
            )
