"""NumPy, whose wheels call OpenBLAS."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..race import Array, Contestant, aligned, blank


def matmul(a: Array, b: Array, *, allocate: bool) -> Iterator[Contestant]:
    if allocate:
        yield Contestant("numpy matmul", partial(np.matmul, a, b))
        yield Contestant("numpy dot", partial(a.dot, b))  # The call with the least overhead.
    else:
        yield Contestant("numpy", partial(np.matmul, a, b, blank((len(a), b.shape[1]), a.dtype)))


def linear(x: Array, weight: Array, threads: int) -> Iterator[Contestant]:
    yield from matmul(x, weight, allocate=False)
    out = blank((len(x), weight.shape[1]))
    yield Contestant("numpy transposed", partial(np.matmul, x, aligned(weight.T).T, out))
