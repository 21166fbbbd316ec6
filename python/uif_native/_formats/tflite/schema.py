"""What a file holds, as plain data. `parsing` makes it from bytes, and `export.serializing` undoes that."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tflite

from ..._spec.types import FLOAT32, Array, DType, Shape


def text_of(name: bytes | None) -> str:
    """As in LiteRT, a name ends at its first zero byte, whatever length the file gives it."""
    return (name or b"").partition(b"\0")[0].decode(errors="backslashreplace")


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


def snake_case(name: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "_", name).lower()


def camel_case(name: str) -> str:
    return name.title().replace("_", "")


TYPE_NAMES = {code: name.lower() for code, name in names_of(tflite.TensorType).items()}
_NUMBERS = ["bool", "float16", "float32", "float64"]
_NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# The types that a model can take and give.
PORT_TYPES: dict[str, DType] = {name: np.dtype(name) for name in _NUMBERS} | {"string": np.dtype(object)}
# A complex tensor is held as its two parts, and a resource as its number.
DTYPES: dict[str, DType] = PORT_TYPES | {
    "int4": np.dtype(np.int8),
    "bfloat16": FLOAT32,
    "complex64": FLOAT32,
    "resource": np.dtype(np.int64),
}
VERSION = 3
CUSTOM = "custom:"  # It starts the name of a custom operator.


class Padding(enum.IntEnum):
    SAME = 0
    VALID = 1


class FusedActivation(enum.IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4


CLAMPS = {
    FusedActivation.RELU: (0.0, np.inf),
    FusedActivation.RELU_N1_TO_1: (-1.0, 1.0),
    FusedActivation.RELU6: (0.0, 6.0),
}


class Quantization(NamedTuple):
    """With a `block_size`, there is a row of scales for each row of a matrix."""

    scales: Array
    zero_points: Array
    axis: int = 0
    block_size: int = 0


class Level(NamedTuple):
    """One level of a sparse tensor's tree: dense if it has no segments."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    traversal_order: Shape
    block_map: Shape
    levels: Sequence[Level]


class Tensor(NamedTuple):
    name: str
    type: str
    shape: Shape
    signature: Shape  # The shape, with -1 for each size that may vary.
    data: Array | None = None  # The bytes of a constant.
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type]

    @property
    def is_quantized(self) -> bool:
        """Wider integers have a scale only as a bias. Converters leave a scale of 0 on plain ones."""
        is_narrow = self.type in ("int4", "int8", "uint8", "int16")
        return is_narrow and self.quantization is not None and bool(self.quantization.scales.any())

    @property
    def scale_and_zero_point(self) -> tuple[float, int] | None:
        """If it has just one of each."""
        given = self.quantization
        return (given.scales.item(), given.zero_points.item()) if given and given.scales.size == 1 else None


class Operation(NamedTuple):
    name: str
    inputs: Shape  # -1 stands for one that is left out.
    outputs: Shape
    options: Mapping[str, Any] = {}
    options_table: str = ""
    custom: bytes = b""
    intermediates: Shape = ()  # They hold only the scales of an integer LSTM's gates.
    version: int = 0  # Of its kernel, if a file stated it.


class Subgraph(NamedTuple):
    tensors: Sequence[Tensor]
    inputs: Shape
    outputs: Shape
    operations: Sequence[Operation]


class Signature(NamedTuple):
    """The names that a function's inputs and outputs had in TensorFlow, and their tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class File(NamedTuple):
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]
