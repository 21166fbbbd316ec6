"""Chooses a product's tile by timing the candidates on the device itself."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from ..gpu import known_answer
from ..gpu.device import Gpu, Kernel, Product
from ..gpu.errors import DeviceError, DeviceMemoryError
from .cache import Cache
from .sources import LANES, Tile, source

VARIABLE = "UIF_NATIVE_OPENCL_PATH"
_FEWEST_TUNED = (
    1 << 21
)  # multiply-adds, with a tile's idle rows. Below that, a launch takes longer than its work.
_TRIAL_SECONDS = 0.004
_MOST_TRIAL_RESULTS = 1 << 22
_LARGEST_TRIAL = Product("gemm", "", 1, 1 << 14, 1 << 10, 1 << 10)


class Features(NamedTuple):
    is_gpu: bool
    subgroups: bool
    emulates_subgroups: bool  # PoCL does, slowly, and takes a quarter of a minute to compile each tile.
    half_arithmetic: bool
    vector_width: int  # in floats


def candidates(features: Features, path: str = "") -> list[Tile]:
    """The first is for products that are too small to tune. A `path` is "subgroups", "plain" or either."""
    # A GPU's thread has about sixty registers of sixteen lanes, and a CPU has 16 or 32 vectors.
    laned = [Tile(rows, blocks, LANES, True, 4) for rows, blocks in ((8, 2), (8, 1), (4, 4), (8, 4), (1, 2))]
    if features.is_gpu:
        plain = [
            Tile(rows, blocks, 4, False, 16) for rows, blocks in ((4, 1), (8, 1), (4, 2), (8, 2), (1, 1))
        ]
    else:
        wide = 4 if features.vector_width == 16 else 2
        shapes = dict.fromkeys(((6, 2), (6, wide), (8, 1), (1, 4)))
        plain = [Tile(rows, blocks, features.vector_width, False, 16) for rows, blocks in shapes]
    if path == "subgroups":
        return laned
    if path == "plain" or not features.subgroups or features.emulates_subgroups:
        return plain
    return laned + plain if features.is_gpu else plain + laned


def untuned_kernel(features: Features, most_items: int, family: str, type_name: str) -> Kernel:
    """These two families are bound by memory, so there is little to tune."""
    if family == "dot":
        return Tile(4, 4, features.vector_width, False, min(16, most_items)).dot_products(type_name)
    width = max(features.vector_width, 8)
    return Tile(1, min(2, most_items), width, False, min(64, most_items)).depthwise(type_name)


def _bucket(count: int, most: int, bits: int) -> int:
    """The nearest power of 2**bits, so that like products share one choice."""
    return min(1 << bits * round(math.log2(max(count, 1)) / bits), most)


class Tuner:
    def __init__(self, gpu: Gpu, features: Features, cache: Cache) -> None:
        path = os.environ.get(VARIABLE, "").strip().lower()
        if path not in ("", "subgroups", "plain"):
            raise DeviceError(f"{VARIABLE} must be 'subgroups' or 'plain', not {path!r}")
        if path == "subgroups" and not features.subgroups:
            raise DeviceError(f"{VARIABLE}=subgroups, but {gpu.name} lacks cl_intel_subgroups: unset it")
        self._gpu, self._features, self._cache, self._lock = gpu, features, cache, threading.Lock()
        self._tiles = [tile._replace(teams=self._fitted(tile)) for tile in candidates(features, path)]
        self._faults: dict[Kernel, str] = {}  # empty for a kernel that has passed
        self._chosen: dict[Product, Kernel] = {}

    def _fitted(self, tile: Tile) -> int:
        return max(min(tile.teams, self._gpu.group_size // (tile.width if tile.has_lanes else 1)), 1)

    def choose(self, product: Product) -> Kernel:
        if product.family in ("depthwise", "dot"):
            return untuned_kernel(self._features, self._gpu.group_size, product.family, product.type_name)
        half = product.may_round and product.type_name == "float16" and self._features.half_arithmetic
        kind = Product("gemm", product.type_name, 1, 0, 0, 0, half)
        if product.batch * max(product.rows, 8) * product.columns * product.depth >= _FEWEST_TUNED:
            kind = kind._replace(
                batch=_bucket(product.batch, 64, 3),
                rows=_bucket(product.rows, _LARGEST_TRIAL.rows, 2),
                columns=_bucket(product.columns, _LARGEST_TRIAL.columns, 1),
                depth=_bucket(product.depth, _LARGEST_TRIAL.depth, 2),
            )
        if kind not in self._chosen:
            with self._lock:
                self._chosen[kind] = self._chosen.get(kind) or self._recall_or_measure(kind)
        return self._chosen[kind]

    def _recall_or_measure(self, kind: Product) -> Kernel:
        kernels = [tile.product(kind.type_name, kind.may_round) for tile in self._tiles]
        if not kind.rows:
            return next(self._passing(kernels, kind.type_name))
        key = repr((kind, kernels, source("product")))
        recalled = self._cache.load("tile", key)
        for kernel in kernels:
            if repr(kernel).encode() == recalled and not self._fault(kernel, kind.type_name):
                return kernel
        best = self._fastest(list(self._passing(kernels, kind.type_name)), kind)
        self._cache.store("tile", key, repr(best).encode())
        return best

    def _fault(self, kernel: Kernel, type_name: str) -> str:
        if kernel not in self._faults:
            try:
                known_answer.check(self._gpu, kernel, type_name)
                self._faults[kernel] = ""
            except DeviceMemoryError:
                raise
            except DeviceError as error:
                self._faults[kernel] = str(error)
        return self._faults[kernel]

    def _passing(self, kernels: list[Kernel], type_name: str) -> Iterator[Kernel]:
        """At least one. A driver that miscompiles a tile loses only that tile."""
        yield from (kernel for kernel in kernels if not self._fault(kernel, type_name))
        if all(self._faults[kernel] for kernel in kernels):
            raise DeviceError(self._faults[kernels[0]])

    def _seconds(self, kernels: list[Kernel], trial: Product, rounds: int) -> list[float]:
        """The best time of each, taken in turn. A kernel that is far behind is not timed again."""
        gpu, pitch = self._gpu, known_answer.pitch_for(self._gpu, trial.columns)
        counts = trial.rows * trial.depth, trial.depth * pitch, trial.batch * trial.rows * trial.columns
        a, b, result = (known_answer.resident(gpu, bytes(4 * count)) for count in counts)
        calls = [gpu.bind(known_answer.plain_product(gpu, kernel, trial, a, b, result)) for kernel in kernels]
        best = [math.inf] * len(calls)
        for number in range(rounds):
            for place, call in enumerate(calls):
                if number < 2 or best[place] < 2 * min(best):
                    gpu.synchronize()
                    start = perf_counter()
                    gpu.play([call])
                    gpu.synchronize()
                    best[place] = min(best[place], perf_counter() - start)
        return best

    def _fastest(self, kernels: list[Kernel], kind: Product) -> Kernel:
        """The trial grows towards the real product only until it can be timed, so slow devices are spared."""
        trial = kind._replace(
            batch=1, rows=min(kind.rows, 32), columns=min(kind.columns, 64), depth=min(kind.depth, 64)
        )
        while True:
            seconds = self._seconds(kernels, trial, 2)
            short = [
                name
                for name in ("rows", "columns", "depth", "batch")
                if getattr(trial, name) < getattr(kind, name)
            ]
            is_large = trial.batch * trial.rows * trial.columns >= _MOST_TRIAL_RESULTS
            if not short or is_large or min(seconds) > _TRIAL_SECONDS:
                break
            if min(seconds) > _TRIAL_SECONDS / 40:  # By now, work outweighs the launch.
                kernels = [
                    kernel for kernel, time in zip(kernels, seconds, strict=True) if time < 8 * min(seconds)
                ]
            name = min(short, key=lambda name: getattr(trial, name))
            trial = trial._replace(**{name: min(4 * getattr(trial, name), getattr(kind, name))})
        seconds = self._seconds(kernels, trial, 6)
        return kernels[seconds.index(min(seconds))]
