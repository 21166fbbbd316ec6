"""Random numbers. With a seed, a loaded model gives the same sequence of runs each time."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from ..._spec.types import FLOAT32, INT32, INT64, DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator


def _key(seed: float | None) -> int:
    return int.from_bytes(os.urandom(8) if seed is None else struct.pack("<d", seed), "little", signed=True)


def _draw(
    like: Value | Sequence[int],
    dtype: DType,
    seed: float | None,
    first: float,
    second: float,
    *,
    normal: bool,
) -> Work:
    if dtype.kind != "f":
        raise ValueError(f"it draws floats, not {dtype}: set its dtype")
    given = None if isinstance(like, Value) else tuple(like)
    if given and min(given) < 0:
        raise ValueError(f"shape={list(given)} has a negative size")
    parameters = {"dtype": dtype, "shape": given, "first": first, "second": second, "is_normal": normal}
    shape = like.shape if isinstance(like, Value) else given
    return Work("random", dtype, shape, {**parameters, "seed": _key(seed)}, is_random=True)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: DType = FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Work:
    return _draw(shape, dtype, seed, mean, scale, normal=True)


@operator("RandomNormalLike")
def random_normal_like(
    x: Value, *, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Work:
    return _draw(x, x.dtype if dtype is None else dtype, seed, mean, scale, normal=True)


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: DType = FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Work:
    return _draw(shape, dtype, seed, low, high, normal=False)


@operator("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: DType | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Work:
    return _draw(x, x.dtype if dtype is None else dtype, seed, low, high, normal=False)


@expansion("Bernoulli")
def bernoulli(add: Builder, x: Value, *, dtype: DType | None = None, seed: float | None = None) -> Value:
    hits = add("Less", add("RandomUniformLike", x, seed=seed), x)
    return add("Cast", hits, to=x.dtype if dtype is None else dtype)


@operator("Multinomial")
def multinomial(x: Value, *, dtype: DType = INT32, sample_size: int = 1, seed: float | None = None) -> Work:
    if dtype not in (INT32, INT64):
        raise ValueError(f"its dtype must be int32 or int64, not {dtype}")
    if sample_size < 0:
        raise ValueError(f"sample_size={sample_size} is negative")
    parameters = {"dtype": dtype, "samples": sample_size, "seed": _key(seed)}
    return Work("multinomial", dtype, lambda: (*x.sizes[:1], sample_size), parameters, is_random=True)
