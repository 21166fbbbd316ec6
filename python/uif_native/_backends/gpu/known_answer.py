"""The check that a product's kernel passes before its first use. It needs no NumPy, as `cpuinfo` runs it."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence

from .arguments import TYPES, Finish, Problem, Strides, Window
from .device import Call, Gpu, Kernel, Memory, Pointer, Product
from .errors import DeviceError

# Ragged, and more than one tile and one slab. The values are small integers, so every type is exact.
ROWS, COLUMNS, DEPTH = 35, 19, 70

ENCODERS: dict[str, Callable[[int], bytes]] = {
    "float32": lambda value: struct.pack("<f", value),
    "float16": lambda value: struct.pack("<e", value),
    "bfloat16": lambda value: struct.pack("<f", value)[2:],
    "int8": lambda value: struct.pack("<b", value),
}


def pitch_for(gpu: Gpu, columns: int) -> int:
    return -(-columns // gpu.BLOCK) * gpu.BLOCK


def plain_product(gpu: Gpu, kernel: Kernel, product: Product, a: Memory, b: Memory, result: Memory) -> Call:
    """Of two dense matrices, into a batch of float32 ones. `b` is laid out as the device's weights are."""
    rows, columns, depth, kind = product.rows, product.columns, product.depth, TYPES.index(product.type_name)
    b_steps = (depth, 1) if gpu.BLOCK == 1 else (1, pitch_for(gpu, columns))
    operands = ((a, depth, 1, kind), (b, *b_steps, kind), (result, columns, 1, 0), (None, 0, 1, 0))
    arguments: list[bytes | Pointer] = [bytes(Problem(0, rows, columns, depth, 1, (1, 1, rows)))]
    for memory, row_step, column_step, type_index in operands:
        batch_step = rows * columns * (memory is result)
        arguments += [
            Pointer(memory),
            bytes(Strides((batch_step, 0), (0, 0, 0, row_step), column_step, type_index)),
        ]
    arguments += [Pointer(), Pointer(), Pointer(), bytes(Finish(column_step=1, alpha=1))]
    arguments += [bytes(Window.pointwise(rows, depth))] * kernel.takes_window
    return Call(kernel, product.tile_count(kernel.tile), arguments)


def resident(gpu: Gpu, data: bytes) -> Memory:
    memory = gpu.allocate_now(len(data))
    gpu.write(memory, ctypes.create_string_buffer(data, len(data)))
    return memory


def _matrix(rows: int, modulus: int) -> list[Sequence[int]]:
    return [[(3 * i + i * k + k * k) % modulus - modulus // 2 for k in range(DEPTH)] for i in range(rows)]


def check(gpu: Gpu, kernel: Kernel, type_name: str) -> None:
    a, b, encode = _matrix(ROWS, 19), _matrix(pitch_for(gpu, COLUMNS), 13), ENCODERS[type_name]
    expected = [sum(map(int.__mul__, row, column)) for row in a for column in b[:COLUMNS]]
    matrices = a, b if gpu.BLOCK == 1 else zip(*b, strict=True)
    operands = [resident(gpu, b"".join(encode(x) for row in matrix for x in row)) for matrix in matrices]
    found = (ctypes.c_float * len(expected))()
    result, product = resident(gpu, bytes(found)), Product("gemm", type_name, 1, ROWS, COLUMNS, DEPTH)
    gpu.play([gpu.bind(plain_product(gpu, kernel, product, operands[0], operands[1], result))])
    gpu.read(found, Pointer(result))
    if wrong := sum(got != want for got, want in zip(found, expected, strict=True)):
        title = f"{kernel.name} {kernel.detail}".strip()
        raise DeviceError(
            f"{gpu.name} failed its known-answer check: {title} got {wrong} of {len(expected)} "
            "results wrong; please report this, with the output of `uif-native cpuinfo`"
        )
