"""The check that a GPU passes before its first use: every matrix instruction, loader and tile size, once."""

import ctypes
import struct
from collections.abc import Callable

from .arguments import TYPES, Epilogue, Problem, View, Window
from .gpu import Gpu
from .runtime import DeviceError

# Ragged, and more than one tile and one slab. The values are small integers, so every type is exact.
ROWS, COLUMNS, DEPTH = 35, 19, 70

ENCODERS: dict[str, Callable[[int], bytes]] = {
    "float32": lambda value: struct.pack("<f", value),
    "float16": lambda value: struct.pack("<e", value),
    "bfloat16": lambda value: struct.pack("<f", value)[2:],
    "int8": lambda value: struct.pack("<b", value),
}


def _matrix(rows: int, modulus: int) -> list[list[int]]:
    return [[(3 * i + i * k + k * k) % modulus - modulus // 2 for k in range(DEPTH)] for i in range(rows)]


def check(gpu: Gpu) -> None:
    a, b = _matrix(ROWS, 37), _matrix(COLUMNS, 23)
    expected = [sum(map(int.__mul__, row, column)) for row in a for column in b]
    problem = Problem(0, ROWS, COLUMNS, DEPTH, 1, (1, 1, ROWS))
    pointwise = Window((1, 1, ROWS), (1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0), DEPTH)
    found = (ctypes.c_float * len(expected))()
    size = ctypes.sizeof(found)

    for name, encode in ENCODERS.items():
        operands = [b"".join(encode(value) for row in matrix for value in row) for matrix in (a, b)]
        memory = [gpu.allocate(len(data)) for data in operands]
        views = []
        for block, data in zip(memory, operands, strict=True):
            gpu.write(block, data, len(data))
            views.append(View(block.pointer(), (0, 0), (0, 0, 0, DEPTH), 1, TYPES.index(name)))
        result = gpu.allocate(size)
        views += [View(result.pointer(), (0, 0), (0, 0, 0, COLUMNS), 1, TYPES.index("float32")), View()]

        for kernel, window in ((f"gemm_{name}_64", ()), (f"conv_{name}_128", (pointwise,))):
            gpu.write(result, bytes(size), size)
            gpu.launch(kernel, 1, problem, *views, Epilogue(alpha=1), *window)
            gpu.read(found, result, 0, size)
            wrong = sum(got != want for got, want in zip(found, expected, strict=True))
            if wrong:
                raise DeviceError(
                    f"{gpu.name} failed its known-answer check: {kernel} got {wrong} of {len(expected)} "
                    "results wrong; please report this, with the output of `uif-native cpuinfo`"
                )
