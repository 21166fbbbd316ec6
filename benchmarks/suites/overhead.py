"""What a process, a node and a change of size cost, on models with next to no arithmetic."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import published, tiny_models
from ..fresh import growth_megabytes, in_fresh_process
from ..job import ONNX_RUNTIME, OURS, Result, Settings
from ..race import Contestant, Reference, gaussian, race
from ..sessions import MODULES, Feed, checked_contestants, open_both

WIDTHS = range(16, 33)
CALLS, WARM_UP_CALLS = 10_000, 200
LARGEST_BATCH, LARGEST_SIDE = 8, 64

_PROGRAM = """
import sys
import numpy as np
import {module} as ort
x = np.load(sys.argv[2])
print(ort.InferenceSession(sys.argv[1]).run(None, {{"x": x}})[0].tolist())
"""


def _image(height: int, width: int) -> Feed:
    return {"x": gaussian((1, tiny_models.CHANNELS, height, width), 1)}


def new_process(text: str, settings: Settings) -> Result:
    """The whole life of a Python that imports a library, and prints one convolution's answer."""
    with tempfile.TemporaryDirectory() as folder:
        model, x = Path(folder, "tiny.onnx"), Path(folder, "x.npy")
        model.write_bytes(tiny_models.convolutions(1))
        np.save(x, _image(4, 4)["x"])
        commands = {
            library: [sys.executable, "-c", _PROGRAM.format(module=module), str(model), str(x)]
            for library, module in MODULES.items()
        }
        contestants = [
            Contestant(library, partial(subprocess.check_output, command), lambda y: np.array(json.loads(y)))
            for library, command in commands.items()
        ]
        expected = np.array(json.loads(subprocess.check_output(commands[ONNX_RUNTIME])))
        seconds = race(contestants, Reference.whole(expected), settings)
    return Result(seconds=seconds, quantities={"process ratio": seconds[OURS] / seconds[ONNX_RUNTIME]})


def chain(kind: str, settings: Settings) -> Result:
    sessions = open_both(tiny_models.chain(kind), settings.threads)
    contestants = checked_contestants(sessions, {"x": gaussian(tiny_models.CHAIN_SHAPE, 1)})
    return Result(seconds=race(contestants, None, settings))


def _call_each(calls: Sequence[Callable[[], Any]]) -> None:
    for call in calls:
        call()


def widths(text: str, settings: Settings) -> Result:
    """A call's time with the widths in rotation, over the mean of its times with each width alone."""
    sessions = open_both(tiny_models.convolutions(50), settings.threads)
    pairs = [checked_contestants(sessions, _image(8, width)) for width in WIDTHS]
    contestants = []
    for library, alone in zip(sessions, zip(*pairs, strict=True), strict=True):
        contestants.append(Contestant(library, partial(_call_each, [each.call for each in alone])))
        contestants += [
            Contestant(f"{library} {w}", each.call) for w, each in zip(WIDTHS, alone, strict=True)
        ]
    seconds = race(contestants, None, settings)
    ours, theirs = (seconds[name] / sum(seconds[f"{name} {width}"] for width in WIDTHS) for name in sessions)
    return Result(
        seconds={library: seconds[library] / len(WIDTHS) for library in sessions},
        quantities={"rotation over alone": ours, "ONNX Runtime's": theirs},
    )


def _varying_feeds(name: str, count: int) -> Iterator[Feed]:
    """The largest comes first, so that the memory which it needs is not taken for growth."""
    feed: Callable[..., Feed] = _image if name == "attention" else published.MODELS[name].feed_of_size
    largest = [LARGEST_SIDE] * 2 if name == "attention" else [LARGEST_BATCH]
    random = np.random.default_rng(count)
    yield feed(*largest)
    for _ in range(count - 1):
        yield feed(*random.integers(1, largest, endpoint=True).tolist())


def _growth(name: str, model: str | bytes, threads: int) -> float:
    return growth_megabytes(model, threads, _varying_feeds(name, WARM_UP_CALLS), _varying_feeds(name, CALLS))


def growth(name: str, settings: Settings) -> Result:
    model = tiny_models.attention() if name == "attention" else published.path(name)
    sessions = open_both(model, settings.threads)
    for feed in _varying_feeds(name, 10):
        checked_contestants(sessions, feed)
    return Result(quantities={"growth MB": in_fresh_process(partial(_growth, name, model, settings.threads))})
