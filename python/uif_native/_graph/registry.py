"""The table of operators.

An operator is one function. Its positional parameters are its inputs and its keyword parameters are its
attributes, so its signature is the whole truth about what is supported. A parameter that ONNX moved from an
attribute to an input, such as ReduceMean's `axes`, is simply one that can be passed either way.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from .ir import Array, Graph

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    expands: bool = False  # Defined by other operators: takes an `Expander` and names, not tensors.
    static: Collection[str] = ()  # Inputs that decide shapes. They arrive as Python numbers and lists.
    shape_only: Collection[str] = ()  # Inputs whose elements are never read.
    choices: Mapping[str, Collection[Any]] = field(default_factory=dict)  # Supported values of attributes.
    attributes: Collection[str] = ()  # Those that a `**` parameter takes.
    outputs: int | None = 1  # How many of its outputs are supported; None for any number.

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    def supports(self, attribute: str) -> bool:
        return attribute in self.parameters or attribute in self.attributes

    def parameter(self, index: int) -> str:
        return self.parameters[index] if index < len(self.parameters) else ""


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Registers a function under `names`; `options` are the fields of `Operator`."""

    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, **options)))
        return function

    return register


def expansion(*names: str, **options: Any) -> Callable[[Function], Function]:
    return operator(*names, expands=True, **options)


@dataclass(frozen=True)
class Expander:
    """Adds the nodes that stand for one node, under its name."""

    graph: Graph
    name: str

    def __call__(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        return self.graph.add(op, *inputs, name=self.name, **attributes)

    def is_zero(self, name: str) -> bool:
        """Whether an optional input is left out, or is known to be all zeros."""
        return not name or (name in self.graph.constants and not self.graph.constants[name].any())
