"""ONNX's element types, and its descriptions of inputs and outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._graph.ports import Port
from ..._spec.narrow import NARROW, narrow_dtype, narrow_name
from ..._spec.types import DType

_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1"),
    *("float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
)
_PLAIN = {code: np.dtype("f" if code == 1 else _NAMES[code]) for code in (*range(1, 8), *range(9, 14))}
_PLAIN_CODES = {dtype: code for code, dtype in _PLAIN.items()}
_WRAPPERS = {"optional": ("optional_type", "optional"), "sequence": ("sequence_type", "seq")}
_CONTAINERS = ("", "sequence", "optional", "optional sequence")
_MAPS = ("map", "sequence map")


def type_name(code: int) -> str:
    return _NAMES[code] if 0 <= code < len(_NAMES) else f"number {code}"


def is_supported(code: int) -> bool:
    return code in _PLAIN or type_name(code) in NARROW


def dtype_of(code: int) -> DType:
    return _PLAIN[code] if code in _PLAIN else narrow_dtype(type_name(code))


def code_of(dtype: DType) -> int:
    narrow = narrow_name(dtype)
    return _NAMES.index(narrow) if narrow else _PLAIN_CODES[dtype]


class Declared(NamedTuple):
    """An input or output as the file describes it, whether or not that is true."""

    name: str
    type: str  # in ONNX Runtime's words, such as "seq(tensor(float))"
    code: int
    container: str  # as in `Port`, or what stands in the way
    shape: tuple[int | str | None, ...] | None

    def problem(self, *, must_be_typed: bool) -> str | None:
        is_typed = is_supported(self.code) or not (self.code or must_be_typed)
        if is_typed and self.container in (*_CONTAINERS, *_MAPS):
            return None
        return f"type {self.type if self.container else type_name(self.code)}"

    def port(self) -> Port:
        if self.container in _MAPS:
            return Port(self.name, dtype_of(self.code), None, "map")
        return Port(self.name, dtype_of(self.code), self.shape, self.container)


def read_type(message: Any, name: str = "") -> Declared:
    for container, (field, word) in _WRAPPERS.items():
        if message.HasField(field):
            inner = read_type(getattr(message, field).elem_type, name)
            shape = inner.shape if container == "optional" else None
            return Declared(
                name, f"{word}({inner.type})", inner.code, f"{container} {inner.container}".strip(), shape
            )
    if message.HasField("map_type"):
        inner = read_type(message.map_type.value_type, name)
        return Declared(
            name, f"map({type_name(message.map_type.key_type)},{inner.type})", inner.code, "map", None
        )
    if message.HasField("sparse_tensor_type"):
        return Declared(name, "sparse_tensor", 0, "sparse", None)
    tensor = message.tensor_type
    # Some exporters write -1 for a size that may vary.
    sizes = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in tensor.shape.dim
    )
    shape = tuple(sizes) if tensor.HasField("shape") else None
    return Declared(name, f"tensor({type_name(tensor.elem_type)})", tensor.elem_type, "", shape)


def write_type(message: Any, port: Port) -> None:
    for container in port.container.split():
        message = getattr(message, _WRAPPERS[container][0]).elem_type
    tensor = message.tensor_type
    tensor.elem_type = code_of(port.dtype)
    if port.shape is not None:
        tensor.shape.SetInParent()
        for size in port.shape:
            tensor.shape.dim.add(
                **{} if size is None else {"dim_value" if isinstance(size, int) else "dim_param": size}
            )
