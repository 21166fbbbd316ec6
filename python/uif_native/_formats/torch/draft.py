"""The graph nodes of one segment, while ATen's are being translated into them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import fx

from ..._graph.assembly import NamedNode
from ..._spec.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from .sizes import fixed

TYPES: dict[torch.dtype, DType] = {
    torch.float32: FLOAT32,
    torch.int64: INT64,
    torch.int32: INT32,
    torch.bool: BOOL,
}
END = 2**63 - 1  # of any axis


class NotTranslatable(Exception):
    """PyTorch keeps this node."""


def need(condition: object) -> None:
    if not condition:
        raise NotTranslatable


def is_plain(example: object) -> bool:
    """A tensor on the CPU, of one of our types, with some elements."""
    return (
        isinstance(example, torch.Tensor)
        and (example.device.type, example.layout, example.is_nested) == ("cpu", torch.strided, False)
        and (example.dtype in TYPES or (example.dtype == torch.float64 and not example.ndim))
        and example.ndim <= 6
        and 0 not in map(fixed, example.shape)
    )


def type_of(example: Any) -> DType:
    """Of a plain tensor, or of a number that varies from call to call."""
    if isinstance(example, torch.Tensor):
        return TYPES.get(example.dtype, FLOAT64)
    return INT64 if isinstance(example, torch.SymInt) else FLOAT64


class Value(str):
    """The name of a tensor, or of a number that varies, with what is known of it while compiling."""

    example: Any
    is_weight: bool

    @property
    def dtype(self) -> DType:
        return type_of(self.example)

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.example, torch.Tensor)

    @property
    def rank(self) -> int:
        return int(self.example.ndim) if self.is_tensor else 0

    def size(self, axis: int) -> int:
        size = fixed(self.example.shape[axis])
        if size is None:
            raise NotTranslatable
        return size


Number: TypeAlias = "Value | float"
Operand: TypeAlias = "str | Array"


class Draft:
    """`add(op, *inputs, **attributes)` adds a node, unless it is there already, and names its output."""

    node: fx.Node  # that is being translated

    def __init__(self) -> None:
        self.parts: dict[str, NamedNode] = {}  # by the name of its output
        self.constants: dict[str, Array] = {}
        # Matrices that are only a tensor with its leading axes merged: that tensor, and those axes' sizes.
        self.unflattened: dict[str, tuple[str, Sequence[Any]]] = {}
        self._known: dict[object, str] = {}

    def __call__(self, op: str, /, *inputs: Operand | None, **attributes: Any) -> str:
        names = [self._name(x) for x in inputs]
        key = op, *names, repr(attributes)
        if key not in self._known:
            output = self._known[key] = f"{self.node.name}.{len(self.parts)}"
            self.parts[output] = NamedNode(op, names, [output], attributes, self.node.name)
        return self._known[key]

    def _name(self, x: Operand | None) -> str:
        if x is None or isinstance(x, str):
            return str(x or "")
        name = self._known.setdefault((x.dtype, x.shape, x.tobytes()), f"constant.{len(self.constants)}")
        self.constants[name] = x
        return name

    @property
    def result(self) -> Any:
        """What PyTorch expects of the node."""
        return self.node.meta["val"]

    def cast(self, x: Number, dtype: DType | None = None) -> Operand:
        """To the result's type, unless another is given."""
        dtype = type_of(self.result) if dtype is None else dtype
        if isinstance(x, Value):
            return x if x.dtype == dtype else self("Cast", x, to=dtype)
        need(isinstance(x, int | float))
        if dtype.kind == "i":
            need(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.array(x, dtype)

    def vector(self, sizes: Sequence[Value | int]) -> Operand:
        """Whole numbers, some of which may vary."""
        if not any(isinstance(size, Value) for size in sizes):
            return np.array(sizes, INT64)
        parts = [self("Unsqueeze", self.cast(size, INT64), axes=[0]) for size in sizes]
        return self("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def needed(self, outputs: Sequence[str]) -> list[NamedNode]:
        """The nodes that these names depend on, in order."""
        wanted, parts = set(outputs), []
        for name, part in reversed(self.parts.items()):
            if name in wanted:
                wanted.update(part.inputs)
                parts.append(part)
        return parts[::-1]
