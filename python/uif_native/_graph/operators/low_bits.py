"""ONNX Runtime's operators on weights of 2, 4 or 8 bits, with a scale for each block."""

from __future__ import annotations

import numpy as np

from ..._spec.types import FLOAT32, INT32, INT64, UINT8, Array
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import axis_index

_WIDTHS = (2, 4, 8)
# The numbers that bitsandbytes' codes stand for. Its FP4 has a sign bit, and NF4 has the normal quantiles.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_CODE_BOOKS = np.array([[*_FP4, *-_FP4], _NF4], FLOAT32)


# `accuracy_level` only permits a coarser input, so float32 serves every level.
@operator("com.microsoft.MatMulNBits", choices={"bits": _WIDTHS, "weight_prepacked": (0,)})
def multiply(
    a: Value,
    codes: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Work:
    blocks = g_idx.constant if g_idx and g_idx.shape == (K,) and block_size > 0 else None
    if blocks is not None and (blocks == np.arange(K) // block_size).all():
        g_idx = None  # The rows are in order.
    parameters = {"depth": K, "columns": N, "bits": bits, "block_size": block_size}
    reads = [0, 1, 2, 3, 4 if g_idx else None, 5]
    return Work("low_bit_matmul", a.dtype, lambda: (*a.sizes[:-1], N), parameters, reads)


def _list(*numbers: int) -> Array:
    return np.array(numbers, INT64)


def _spread(add: Builder, packed: Value, table: Array) -> Value:
    """Each byte becomes its row of the table, along the last axis."""
    if packed.dtype != UINT8:
        raise TypeError(f"packed codes must be uint8, not {packed.dtype}")
    length = add("Mul", add("Shape", packed, start=-1), _list(table.shape[1]))
    shape = add("Concat", add("Shape", packed, end=-1), length, axis=0)
    return add("Reshape", add("Gather", table, add("Cast", packed, to=INT32)), shape, allowzero=1)


def _unpacked(add: Builder, packed: Value, bits: int) -> Value:
    table = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return packed if bits == 8 else _spread(add, packed, table.astype(UINT8))


def _first(add: Builder, x: Value, count: Value | Array) -> Value:
    return add("Slice", x, _list(0), count, _list(-1))


@expansion("com.microsoft.GatherBlockQuantized", choices={"bits": _WIDTHS}, knows_narrow=True)
def gather(
    add: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """Only what is gathered is unpacked. An index that is out of range gives zeros."""
    rank = data.rank
    axis, blocked = axis_index(gather_axis, rank), axis_index(quantize_axis, rank)
    is_packed = data.dtype == UINT8 and data.narrow is None
    if block_size < 0 or (is_packed and bits < 8 and axis in (blocked, rank - 1)):
        raise ValueError(f"gather_axis={gather_axis} and block_size={block_size} do not suit its data")
    if scales.rank != rank:
        raise ValueError(f"scales of shape {scales.shape} must have as many axes as the data, {rank}")

    size = add("Shape", data, start=axis, end=axis + 1)
    given = add("Reshape", add("Cast", indices, to=INT64), _list(-1))
    given = add("Where", add("Less", given, _list(0)), add("Add", given, size), given)
    places = add("Max", add("Min", given, add("Sub", size, _list(1))), _list(0))
    block = _list(block_size) if block_size else size

    def gathered(values: Value) -> Value:
        """Of scales or zero points."""
        if values.sizes[axis] == 1:
            return add("Gather", values, add("Mul", places, _list(0)), axis=axis)
        return add("Gather", values, add("Div", places, block) if axis == blocked else places, axis=axis)

    codes, scale = add("Gather", data, places, axis=axis), gathered(scales)
    zero = zero_points and gathered(zero_points)
    if is_packed:
        codes = _unpacked(add, codes, bits)
        if zero:
            zero = _first(add, _unpacked(add, zero, bits), add("Shape", scale, start=-1))
        else:
            zero = add("Expand", np.array(1 << bits - 1, UINT8), add("Shape", scale))
    if data.dtype == FLOAT32:  # Narrow floats may share their scales along any axis.
        shape = add("Where", np.arange(rank) == blocked, _list(1), add("Shape", codes))
        scale = add("Expand", scale, shape)
    step = 1 if axis == blocked else block_size or 1 << 62
    rows = add("DequantizeLinear", codes, scale, zero, axis=blocked, block_size=step)
    is_inside = add("Reshape", add("Equal", places, given), _list(-1, *[1] * (rank - axis - 1)))
    rows = add("Where", is_inside, rows, np.zeros((), FLOAT32))
    parts = add("Shape", rows, end=axis), add("Shape", indices), add("Shape", rows, start=axis + 1)
    result = add("Reshape", rows, add("Concat", *parts, axis=0), allowzero=1)
    result.narrow = scales.narrow
    return result


@expansion("com.microsoft.MatMulBnb4", choices={"quant_type": (0, 1), "training_mode": (0,)})
def multiply_by_code_book(
    add: Builder,
    a: Value,
    codes: Value,
    largest: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Its weights become float32 at load."""
    if min(K, N, block_size) < 1:
        raise ValueError(f"K={K}, N={N} and block_size={block_size} must be positive")
    table = _CODE_BOOKS[quant_type][np.stack(np.divmod(np.arange(256), 16), axis=1)]  # the high half first
    numbers = _first(add, _spread(add, add("Reshape", codes, _list(-1)), table), _list(N * K))
    scales = add("Expand", add("Reshape", largest, _list(-1, 1)), _list(1, min(block_size, N * K)))
    scales = _first(add, add("Reshape", scales, _list(-1)), _list(N * K))
    weights = add("Reshape", add("Mul", numbers, scales), _list(N, K))
    return add("MatMul", a, add("Transpose", weights) if transB else weights)
