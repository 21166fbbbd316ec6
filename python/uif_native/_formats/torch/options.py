"""What `torch.compile` takes as `options`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._spec.precision import resolve


class Options(NamedTuple):
    precision: str = "default"
    check_weights: bool = True


def read_options(given: Mapping[str, Any]) -> Options:
    if unknown := [name for name in given if name not in Options._fields]:
        raise ValueError(f"uif_native's options are {list(Options._fields)}, not {unknown}")
    options = Options(**given)
    if not isinstance(options.check_weights, bool):
        raise TypeError(f"check_weights must be True or False, not {options.check_weights!r}")
    return options._replace(precision=resolve(options.precision))
