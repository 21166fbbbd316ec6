"""Dropout, which does nothing unless it is told that the model is being trained."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spec.types import BOOL, FLOAT32, Array
from ..builder import Builder
from ..graph import Value
from ..registry import expansion
from .host import host


@expansion("Dropout", moved={"ratio": FLOAT32}, outputs=None)
def dropout(
    add: Builder,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    outputs: int,
) -> list[Value]:
    if outputs > 2:
        raise ValueError(f"it has {outputs} outputs, but gives at most 2")
    if training_mode is None or (training_mode.constant is not None and not training_mode.constant.any()):
        return [x] if outputs == 1 else [x, add("Expand", np.array(True), add("Shape", x))]
    # ONNX's own reference draws from this generator, so a seeded model's first run gives the same mask.
    generator = np.random.RandomState(None if seed is None else seed % 2**32)

    def drop(values: Array, given: Array | None, trains: Array) -> list[Any]:
        share = 0 if not trains.item() else 0.5 if given is None else given.item()
        if not 0 <= share < 1:
            raise ValueError(f"its ratio must be at least 0 and less than 1, not {share}")
        kept = generator.random_sample(values.shape) >= share if share else np.ones(values.shape, BOOL)
        return [values * kept / (1 - share), kept]

    work = host(drop, x.dtype, x.shape, [(BOOL, x.shape)])._replace(is_random=True)
    return add.node("Dropout", [x, ratio, training_mode], {"seed": seed}, work, outputs)
