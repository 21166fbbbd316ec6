"""Compares a changed model's answers with the original's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._feeds.stream import Sample
from .._graph.model import Model
from .._spec.narrow import held_dtype
from .._spec.types import FLOAT64, Array
from .running import answer
from .spool import Spool


def _arrays(result: Any) -> Iterator[Array]:
    if isinstance(result, list):
        for item in result:
            yield from _arrays(item)
    elif result is not None:
        yield np.array(list(result.values())) if isinstance(result, dict) else result


def _class_scores(array: Array) -> Array | None:
    if set(array.shape[2:]) == {1}:  # As a convolution after pooling leaves them.
        array = array.reshape(array.shape[:2])
    return array if array.ndim in (2, 3) and array.shape[-1] > 1 else None


class Tally:
    """Of one output. A result of another shape, or a value that is no longer finite, is wholly wrong."""

    def __init__(self) -> None:
        self._wrong = self._whole = 0.0
        self._agreed = self._rows = 0
        self._is_real = False

    def add(self, expected: Array, actual: Array | None) -> None:
        if actual is not None and actual.shape != expected.shape:
            actual = None
        self._is_real = held_dtype(expected.dtype).kind == "f"
        if not self._is_real:
            self._wrong += expected.size if actual is None else np.count_nonzero(expected != actual)
            self._whole += expected.size
            return
        before = expected.astype(FLOAT64)
        after = np.zeros_like(before) if actual is None else actual.astype(FLOAT64)
        if (scores := _class_scores(before)) is not None:
            agrees = scores.argmax(-1) == after.reshape(scores.shape).argmax(-1)
            self._agreed += 0 if actual is None else int(agrees.sum())
            self._rows += agrees.size
        counts = np.abs(before) < 1e30  # A mask's huge values would hide all the rest.
        before, after = before[counts], np.nan_to_num(after[counts], posinf=0, neginf=0)
        self._wrong += float(np.square(after - before).sum())
        self._whole += float(np.square(before).sum())

    def summary(self, name: str) -> dict[str, Any]:
        share = self._wrong / self._whole if self._whole else float(self._wrong > 0)
        error = math.sqrt(share) if self._is_real else share
        return {
            "name": name,
            "error": error,
            "top1_agreement": self._agreed / self._rows if self._rows else None,
        }


class Reference:
    """The original's answers to some samples."""

    def __init__(self, original: Model, samples: Spool[Sample]) -> None:
        self.samples = samples
        self._answers = Spool(answer(original, sample) for sample in samples)

    def compare(self, model: Model) -> list[dict[str, Any]]:
        tallies = [Tally() for _ in model.outputs]
        for sample, answers in zip(self.samples, self._answers, strict=True):
            for tally, expected, actual in zip(tallies, answers, answer(model, sample), strict=True):
                actuals = _arrays(actual)
                for array in _arrays(expected):
                    tally.add(array, next(actuals, None))
        return [tally.summary(port.name) for tally, port in zip(tallies, model.outputs, strict=True)]

    def error(self, model: Model) -> float:
        """That of the worst output."""
        return float(max(output["error"] for output in self.compare(model)))
