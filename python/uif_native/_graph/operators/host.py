"""Work that is too rare to have a kernel is a NumPy function, for which a run takes the GIL."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._spec.types import Array, DType
from ..graph import ShapeRule, Work


def host(
    function: Callable[..., Any],
    dtype: DType,
    shape: ShapeRule,
    further: Sequence[tuple[DType, ShapeRule]] = (),
) -> Work:
    """`function` takes a copy of each input, or None. It returns one result or, with `further`, all of them.

    They are cast to the types given here. It must call `check_size` before it makes an array whose size
    follows from an input's values or from an attribute.
    """
    dtypes = [dtype, *(each for each, _ in further)]

    def call(*inputs: Array | None) -> tuple[Array, ...]:
        try:
            with np.errstate(all="ignore"):
                results = function(*inputs)
                return tuple(map(np.asarray, results if further else [results], dtypes))
        except (IndexError, ArithmeticError, MemoryError, TypeError) as error:
            raise ValueError(str(error)) from error  # The run adds which node it was.

    return Work("host", dtype, shape, {"function": call}, further=further)
