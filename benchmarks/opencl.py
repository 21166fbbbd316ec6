"""Races our OpenCL products against CLBlast's, on one device. See docs/benchmarking.md."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import uif_native as uif
from uif_native._backends import select
from uif_native._backends.gpu.backend import GpuBackend
from uif_native._backends.opencl.device import all_devices
from uif_native._turns import rounds_within, take_turn

from .clblast import ClBlast, Setting, candidates

FINALISTS = 3  # of each of CLBlast's kernels


class Problem(NamedTuple):
    kind: str  # "matmul"; "transposed", whose second operand lies as (n, k); or "linear", which stores that
    m: int
    k: int
    n: int
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {'x'.join(map(str, (*self.batch, self.m, self.k, self.n)))}"


_LARGE = [(512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (1000, 1531, 777)]
_SMALL = [(16, 16, 16), (64, 64, 64), (100, 100, 100), (200, 200, 200)]
_SKINNY = [
    (1, 2048, 1000),
    (4, 768, 3072),
    (16, 1024, 1024),
    (4096, 64, 64),
    (3136, 256, 16),
    (32, 20000, 32),
]
_LAYERS = [(1, 2048, 1000), (8, 768, 3072), (32, 1024, 1024), (128, 768, 3072), (197, 3072, 768)]
PROBLEMS = [
    *(Problem("matmul", *sizes) for sizes in (*_LARGE, *_SMALL, *_SKINNY)),
    Problem("matmul", 128, 128, 64, (12,)),
    *(Problem("transposed", *sizes) for sizes in ((1024, 1024, 1024), (16, 1024, 1024), (1, 2048, 1000))),
    *(Problem("linear", *sizes) for sizes in _LAYERS),
]


class Contestant(NamedTuple):
    call: Callable[[], object]  # It returns when the device is done.
    read: Callable[[], Any]
    prepare: Callable[[], object] = lambda: None


def _operands(problem: Problem) -> tuple[Any, Any, Any]:
    kind, m, k, n, batch = problem
    a, b = (np.random.default_rng(0).standard_normal((*batch, *s), np.float32) for s in ((m, k), (k, n)))
    return a, b if kind == "matmul" else np.ascontiguousarray(b.T), a.astype("f8") @ b


def _ours(device: str, problem: Problem, a: Any, b: Any) -> Contestant:
    backend, x = select(device), uif.to_device(a, device)
    assert isinstance(backend, GpuBackend)
    out = uif.to_device(np.zeros((*problem.batch, problem.m, problem.n), np.float32), device)
    if problem.kind == "linear":
        work = partial(uif.Linear(b, device=device), x, out=out)
    else:
        right = uif.to_device(b, device)
        work = partial(uif.matmul, x, right if problem.kind == "matmul" else right.T, out=out, device=device)
    return Contestant(lambda: (work(), backend.gpu.synchronize()), out.numpy)


def _theirs(
    peer: ClBlast, settings: Sequence[Setting | None], problem: Problem, a: Any, b: Any
) -> list[Contestant]:
    """Stored weights are offered to it both ways round."""
    forms = [(b, problem.kind != "matmul")] + [(np.ascontiguousarray(b.T), False)] * (
        problem.kind == "linear"
    )
    return [
        Contestant(lambda work=work: (work(), peer.queue.finish()), read, partial(peer.use, setting))  # type: ignore[misc]
        for work, read in (peer.product(a, *form) for form in forms)
        for setting in settings
    ]


def _is_right(contestant: Contestant, expected: Any) -> bool:
    contestant.prepare()
    try:
        contestant.call()
    except RuntimeError:  # The device cannot run this setting.
        return False
    return bool(np.abs(contestant.read() - expected).max() <= 1e-4 * np.abs(expected).max())


def _race(contestants: Sequence[Contestant], expected: Any, seconds: float) -> list[float]:
    """The best time of each, or infinity for a wrong answer. One that is far behind drops out."""
    best = [math.inf] * len(contestants)
    racing = [place for place, each in enumerate(contestants) if _is_right(each, expected)]
    for number in rounds_within(seconds):
        for place in racing:
            contestants[place].prepare()
            best[place] = take_turn(contestants[place].call, best[place], 2)
        racing = [place for place in racing if not (place and number) or best[place] < 3 * min(best[1:])]
    return best


def _finalists(peer: ClBlast) -> list[Setting]:
    finalists = []
    for kernel, sizes in (("Xgemm", (512,) * 3), ("XgemmDirect", (128,) * 3), ("Xgemv", (1, 1000, 1000))):
        settings, problem = [x for x in candidates() if x.kernel == kernel], Problem("matmul", *sizes)
        a, b, expected = _operands(problem)
        times = _race(_theirs(peer, settings, problem, a, b), expected, 1)
        finalists += [settings[place] for place in np.argsort(times)[:FINALISTS]]
    return finalists


def _speeds(
    device: str, peer: ClBlast, settings: Sequence[Setting | None], problem: Problem, seconds: float
) -> tuple[float, float]:
    """Ours and its best, in GFLOP/s."""
    a, b, expected = _operands(problem)
    suited = [x for x in settings if x is None or (x.kernel == "Xgemv") == (problem.m == 1)]
    contestants = [_ours(device, problem, a, b), *_theirs(peer, suited, problem, a, b)]
    ours, *theirs = _race(contestants, expected, seconds)
    if math.inf in (ours, min(theirs)):
        sys.exit(f"{problem}: {'our' if ours == math.inf else 'every other'} answer is wrong")
    return 2e-9 * expected.size * problem.k / ours, 2e-9 * expected.size * problem.k / min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--seconds", type=float, default=1, help="for each problem")
    parser.add_argument("--quick", action="store_true", help="one problem, and no search for its settings")
    args = parser.parse_args()
    name = select(args.device).name
    device = all_devices()[int(name.partition(":")[2])]
    peer, problems = ClBlast(device), [Problem("matmul", 100, 100, 100)] if args.quick else PROBLEMS
    shipped = [_speeds(name, peer, [None], problem, args.seconds) for problem in problems]
    finalists = [] if args.quick else _finalists(peer)
    tuned = [_speeds(name, peer, finalists, x, args.seconds) for x in problems] if finalists else shipped
    print(f"{device.name}, {device.platform.name} {device.driver_version}\n")
    print("| Product | Ours, GFLOP/s | CLBlast as shipped | CLBlast tuned | Its best time over ours |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for problem, *races in zip(problems, shipped, tuned, strict=True):
        ours, theirs = max(races, key=lambda race: race[1])  # Both are from one interleaved race.
        ratios.append(ours / theirs)
        print(f"| {problem} | {ours:.2f} | {races[0][1]:.2f} | {races[1][1]:.2f} | {ratios[-1]:.2f} |")
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
