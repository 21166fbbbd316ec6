"""Matrix products in float32 and float64."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import uif_native as uif
from uif_native import _core

from .. import peers
from ..job import OURS, Result, Settings
from ..problems import product_operands, product_reference
from ..race import Contestant, blank, race
from ..workloads import Product


def _matmul(
    text: str,
    settings: Settings,
    rivals: Sequence[str] = ("numpy", "torch"),
    *,
    dtype: Any = np.float32,
    allocate: bool = False,
    ceiling: bool = False,
) -> Result:
    shape = Product.parse(text)
    a, b = product_operands(shape, dtype)
    out: dict[str, Any] = {} if allocate else {"out": blank((shape.m, shape.n), dtype)}
    tolerance = 1e-12 if dtype is np.float64 else 1e-5
    contestants = [Contestant(OURS, partial(uif.matmul, a, b, **out), tolerance=tolerance)]
    for peer in peers.among(rivals, settings):
        contestants += peer.matmul(a, b, allocate=allocate)
    if ceiling:  # As many multiply-adds as the product has, in registers alone.
        contestants.append(
            Contestant("ceiling", partial(_core.runtime.multiply_adds, shape.flops // 2), None)
        )
    seconds = race(contestants, product_reference(a, b), settings)
    return Result(seconds=seconds, flops=shape.flops)


def large(text: str, settings: Settings) -> Result:
    return _matmul(text, settings, ceiling=settings.threads == 1 and not settings.paced)


def small(text: str, settings: Settings) -> Result:
    """The call's overhead counts, so everyone allocates the result, as the usual call does."""
    return _matmul(text, settings, allocate=True)


def skinny(text: str, settings: Settings) -> Result:
    return _matmul(text, settings)


def float64(text: str, settings: Settings) -> Result:
    return _matmul(text, settings, ["numpy"], dtype=np.float64)


def baseline(text: str, settings: Settings) -> Result:
    """The group's environment holds us to the baseline variant, and OpenBLAS to its Nehalem kernels."""
    if uif.variant() != "baseline":
        raise RuntimeError(f"the variant is {uif.variant()!r}, not 'baseline'")
    return _matmul(text, settings, ["numpy"])


def linear(text: str, settings: Settings) -> Result:
    shape = Product.parse(text)
    x, weight = product_operands(shape)
    call = partial(uif.Linear(weight.T), x, out=blank((shape.m, shape.n)))
    contestants = [Contestant(OURS, call, tolerance=1e-5)]
    for peer in peers.among(["numpy", "torch", "onnxruntime", "openvino"], settings):
        contestants += peer.linear(x, weight, settings.threads)
    seconds = race(contestants, product_reference(x, weight), settings)
    return Result(seconds=seconds, flops=shape.flops)
