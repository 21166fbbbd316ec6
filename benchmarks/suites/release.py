"""Any other group's races, between this version and an earlier release.

One process cannot import both. So each has a worker that sets the race up and checks its answers as usual,
without peers, and then takes a turn whenever this process names a contestant.
"""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
from dataclasses import replace

from ..catalog import RELEASE_MARGIN
from ..job import OURS, RELEASE, Result, Settings
from ..race import each_round
from ..worker import Worker

MOST_HEATS = 4

_workers: dict[str, Worker] = {}


@atexit.register
def _close_workers() -> None:
    while _workers:
        _workers.popitem()[1].close()


def _start_workers(settings: Settings) -> None:
    if sys.platform == "linux" and settings.threads == 1:  # Cores differ in speed, so both get the same one.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    environment = {**os.environ, "PYTHONPATH": settings.release}
    question = [sys.executable, "-c", "import uif_native; print(uif_native.__file__)"]
    found = subprocess.check_output(question, env=environment, text=True).strip()
    if not found.startswith(settings.release):
        raise RuntimeError(f"{found} hides the release in {settings.release}: is it an editable install?")
    _workers.update({OURS: Worker(os.environ), RELEASE: Worker(environment)})


def _set_up(side: str, group: str, shape: str, settings: Settings) -> list[str]:
    answer = _workers[side].start(group, shape, replace(settings, peers=[], algorithms=[], paced=True))
    if not isinstance(answer, list):
        raise RuntimeError(f"{side} failed: {answer['error']}")
    return answer


def _race(group: str, shape: str, settings: Settings) -> Result:
    names, _ = (_set_up(side, group, shape, settings) for side in _workers)
    best: dict[tuple[str, str], float] = {}
    for _ in range(MOST_HEATS):
        for number in each_round(settings.rounds):
            for name in names:
                for side in (RELEASE, OURS) if number % 2 else (OURS, RELEASE):
                    best[side, name] = _workers[side].ask(name)
        ratios = [best[OURS, name] / best[RELEASE, name] for name in names]
        # Noise only adds time, so more turns can only bring each side's best nearer to its true time.
        if all(1 / RELEASE_MARGIN <= ratio <= RELEASE_MARGIN for ratio in ratios):
            break
    flops, _ = (worker.ask("")["flops"] for worker in _workers.values())  # An empty line ends the race.
    seconds = {
        f"{side} {name.removeprefix(OURS).strip()}".strip(): time for (side, name), time in best.items()
    }
    return Result(seconds=seconds, quantities={"over the release": max(ratios)}, flops=flops)


def against_release(group: str, shape: str, settings: Settings) -> Result:
    if not _workers:
        _start_workers(settings)
    try:
        return _race(group, shape, settings)
    except Exception:
        _close_workers()  # One of them may be in the middle of a race.
        raise
