"""Weights that are quantized in blocks stay that small, for the kernel that decodes them as it goes."""

from __future__ import annotations

import functools

import numpy as np

from ..._spec.types import FLOAT32, UINT8, Array
from ..builder import Builder
from ..folding import stored
from ..graph import Value, Work
from ..operators.host import host
from ..patterns import Named, Op
from ..registry import operator
from ..rewriting import source_of
from ..weights import is_in_blocks
from .passes import PREPARE


def _packed(integers: Array, bits: int, multiple: int) -> Array:
    """Each column as a row of unsigned codes, filled up to a multiple of so many."""
    codes = integers.view(UINT8) + np.uint8((integers.dtype.kind == "i") << bits - 1)
    codes = np.pad(codes, [(0, -len(codes) % multiple), (0, 0)])
    parts = (codes[place :: 8 // bits] << place * bits for place in range(8 // bits))
    return np.ascontiguousarray(functools.reduce(np.bitwise_or, parts).T)


@operator("PackColumns", internal=True)
def pack_columns(integers: Value, *, bits: int, multiple: int) -> Work:
    """An operator, so that weights which many products share are packed once."""
    return host(functools.partial(_packed, bits=bits, multiple=multiple), UINT8, None)


def _bits_for(integers: Array) -> int:
    lowest, highest = int(integers.min()), int(integers.max())
    needed = max(highest, ~lowest).bit_length() + (integers.dtype.kind == "i")
    return 2 if needed <= 2 else 4 if needed <= 4 else 8


@PREPARE.rule(Op("MatMul", Named("x", lambda x: x.dtype == FLOAT32), Named("weights", is_in_blocks)))
def multiply_packed(add: Builder, x: Value, weights: Value) -> Value:
    node = source_of(weights)
    integers, scales, zero_points = node.operand(0), node.operand(1), node.input(2)
    if zero_points is None and integers.dtype == UINT8:  # The kernel's default is the middle of the range.
        zero_points = Value.of(np.zeros_like(stored(scales), UINT8))
    bits = max(_bits_for(stored(each)) for each in (integers, zero_points) if each)
    (depth, columns), block_size = integers.sizes, node.attributes["block_size"]
    codes = add("PackColumns", integers, bits=bits, multiple=block_size)
    zeros = zero_points and add("PackColumns", zero_points, bits=bits, multiple=8 // bits)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
    return add("com.microsoft.MatMulNBits", x, codes, add("Transpose", scales), zeros, **sizes)
