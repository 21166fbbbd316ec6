"""`uif-native bench MODEL`: races a model against the other runtimes that are installed."""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import uif_native as uif

from ..._extras import require
from ..._formats.files import format_of
from ..._spec.precision import resolve_for_model
from ..._turns import rounds_within, take_turn, wait_for_idle_threads
from ..._zoo import resolved
from ..progress import progress
from ..run import run_once
from ..run.feeds import read_runs
from ..run.samples import read_samples
from .agreement import judge, standard_for
from .peer import Peer, PeerError
from .runtimes import RUNTIMES, Task

OURS = "uif-native"
AGREES, DIFFERS, UNCHECKED, FAILED, MISSING = "agrees", "differs", "unchecked", "failed", "not installed"
# A peer has so many seconds for each answer, and so many times as long as our first answer took.
PATIENCE_SECONDS, PATIENCE_FACTOR = 60.0, 50


@dataclass
class Entry:
    """One runtime's part of the report."""

    name: str
    status: str = MISSING
    version: str | None = None
    seconds: float | None = None  # A call, at best.
    first_seconds: float | None = None  # From the file to the first answer.
    difference: float | None = None
    notes: list[str] = field(default_factory=list)


@contextmanager
def _noting_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except PeerError as error:
        entry.status, entry.seconds, entry.notes = FAILED, None, [str(error)]


def _race(args: argparse.Namespace, precision: str) -> dict[str, Any]:
    samples, path = read_samples(args), resolved(args.model)  # A download is no part of the race.
    progress(f"Loading {args.model.name} in {OURS}")
    # A peer's clock starts after its import too.
    kind = format_of(path)
    if kind != "tensorflow":
        require(kind, extra=kind)
    import_module(f"uif_native._formats.{kind}.reader")
    start, threads = time.perf_counter(), uif.get_num_threads()
    model = uif.load(path, device=args.device, precision=precision)
    load_seconds = time.perf_counter() - start
    run, *more = samples or read_runs(model.inputs, args)
    if more:
        raise ValueError(
            f"{args.inputs} make {len(more) + 1} runs, and a race has one: give the inputs of one"
        )
    start = time.perf_counter()
    outputs = run_once(model, run)
    first_seconds = load_seconds + time.perf_counter() - start

    standard = standard_for(path, precision)
    feed = {name: value for name, value in run.feed.items() if value is not None}
    task = Task(str(path), feed, list(outputs), threads)
    entries, racing = [Entry(name) for name, runtime in RUNTIMES.items() if runtime.format == kind], []
    with ExitStack() as stack:
        for entry in entries:
            progress(f"Loading {args.model.name} in {entry.name}")
            peer = stack.enter_context(
                closing(Peer(entry.name, PATIENCE_SECONDS + PATIENCE_FACTOR * first_seconds))
            )
            with _noting_failure(entry):
                if answer := peer.start(task):
                    verdict = judge(outputs, answer.outputs, standard)
                    entry.version, entry.first_seconds = answer.version, answer.seconds
                    entry.difference, entry.notes = verdict.difference, [*verdict.faults, *verdict.unchecked]
                    is_unchecked = len(verdict.unchecked) == len(outputs)
                    entry.status = DIFFERS if verdict.faults else UNCHECKED if is_unchecked else AGREES
                    racing.append((entry, peer))
        call, best = partial(model.run, run.feed), math.inf
        wait_for_idle_threads()
        start = time.perf_counter()
        for number in rounds_within(args.seconds):
            progress(f"Round {number + 1}: {time.perf_counter() - start:.0f} s of about {args.seconds:g}")
            best = take_turn(call, best, threads)
            for entry, peer in racing:
                with _noting_failure(entry):
                    entry.seconds = None if entry.status == FAILED else peer.take_turn()

    times = [x.seconds for x in entries if x.seconds and x.status != DIFFERS]
    return {
        "model": str(args.model),
        "device": model._device,
        "variant": uif.variant(),
        "threads": threads,
        "precision": precision,
        "inputs": run.descriptions,
        "tolerance": standard.tolerance,
        "seconds": best,
        "first_seconds": first_seconds,
        "speed_up": min(times) / best if times else None,
        "peers": [asdict(entry) for entry in entries],
    }


def _duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def _table(report: Mapping[str, Any], peers: Sequence[Entry]) -> Iterator[str]:
    ours = report["seconds"]
    rows = [
        ["", "A call", "Over ours", "First answer", "Outputs"],
        [f"{OURS} {uif.__version__}", _duration(ours), "", _duration(report["first_seconds"]), ""],
    ]
    for x in peers:
        if x.seconds and x.first_seconds:
            agreement = f"agree, to {x.difference:.1e}" if x.difference else "agree"
            outputs = {AGREES: agreement, DIFFERS: "DIFFER", UNCHECKED: "not compared"}[x.status]
            times = [_duration(x.seconds), f"{x.seconds / ours:.2f}x", _duration(x.first_seconds)]
            rows.append([f"{x.name} {x.version}", *times, outputs])
    width = max(len(row[0]) for row in rows)
    for name, call, ratio, first, outputs in rows:
        yield f"{name:<{width}}  {call:>8}  {ratio:>9}  {first:>12}  {outputs}".rstrip()


def _conclusion(report: Mapping[str, Any], peers: Sequence[Entry]) -> Iterator[str]:
    for x in peers:
        for note in x.notes[:3]:
            yield f"{x.name} is out of the race: {note}" if x.status == FAILED else f"{x.name}: {note}."
        if x.notes[3:]:
            yield f"{x.name}: so too for {len(x.notes) - 3} more."
    if missing := [x.name for x in peers if x.status == MISSING]:
        packages = " ".join(RUNTIMES[name].package for name in missing)
        yield f"Not installed: {', '.join(missing)}. For a fuller race, run: pip install {packages}"
    if speed_up := report["speed_up"]:
        rival = min((x for x in peers if x.seconds and x.status != DIFFERS), key=lambda x: x.seconds or 0)
        if speed_up >= 1:
            yield f"{OURS} is {speed_up:.2f} times as fast as the fastest other, {rival.name}."
        else:
            yield f"{rival.name} is the fastest, at {1 / speed_up:.2f} times the speed of {OURS}."
    elif any(x.status == DIFFERS for x in peers):
        yield f"No other runtime agrees with {OURS} to {report['tolerance']:g}, so distrust the times."
    else:
        yield "No other runtime ran the model, so the outputs are unchecked."


def main(args: argparse.Namespace) -> int:
    try:
        report = _race(args, resolve_for_model(args.precision))
    finally:
        progress("")
    peers = [Entry(**fields) for fields in report["peers"]]
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        threads = f"{report['threads']} thread{'s' * (report['threads'] > 1)}"
        print(f"{args.model} on {threads}; variant {report['variant']}; precision {report['precision']}")
        if report["device"] != "cpu":
            print(f"  {OURS} runs on {report['device']}, and the others on the CPU")
        for port in report["inputs"]:
            print(f"  {port['name']}: {', '.join(filter(None, [port['file'], port['preprocessing']]))}")
        print("", *_table(report, peers), "", *_conclusion(report, peers), sep="\n")
    return int(report["speed_up"] is None and any(x.status == DIFFERS for x in peers))
