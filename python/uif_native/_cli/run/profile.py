"""Presents the time of each step of a run."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ..._spec.steps import Launch

Row = dict[str, Any]


def rows(launches: Sequence[Launch]) -> list[Row]:
    return [
        {
            "name": launch.name,
            "operator": launch.operator,
            "algorithm": launch.algorithm,
            "device": launch.device,
            "milliseconds": launch.seconds * 1e3,
            "gflops": launch.flops / launch.seconds / 1e9 if launch.flops and launch.seconds else None,
        }
        for launch in launches
    ]


def table(profile: Sequence[Row]) -> str:
    total = sum(row["milliseconds"] for row in profile)
    cells: list[tuple[str, ...]] = [("ms", "share", "GFLOP/s", "operator", "algorithm", "device", "layer")]
    for row in profile:
        time, speed = row["milliseconds"], "" if row["gflops"] is None else f"{row['gflops']:.1f}"
        cells.append(
            (
                f"{time:.3f}",
                f"{time / (total or 1):.1%}",
                speed,
                row["operator"],
                row["algorithm"],
                row["device"],
                row["name"],
            )
        )
    cells.append((f"{total:.3f}", "", "", "total", "", "", ""))
    if all(row["device"] == "cpu" for row in profile):
        cells = [(*line[:-2], line[-1]) for line in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if index < 3 else '<'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in cells)


def chrome_trace(profile: Sequence[Row]) -> dict[str, Any]:
    """The steps end to end, in the format of chrome://tracing and Perfetto."""
    durations = [row["milliseconds"] * 1e3 for row in profile]
    starts = itertools.accumulate(durations, initial=0.0)
    events = [
        {
            "name": row["name"],
            "cat": row["operator"],
            "ph": "X",
            "ts": start,
            "dur": duration,
            "pid": 0,
            "tid": 0,
            "args": row,
        }
        for row, start, duration in zip(profile, starts, durations, strict=False)
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
