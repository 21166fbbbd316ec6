"""The table of operators.

An operator is one function. Its positional parameters are its inputs and its keyword parameters are its
attributes, so its signature is the whole truth about what is supported.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from inspect import CO_VARARGS
from typing import Any, TypeVar

from .._spec.types import DType

Function = TypeVar("Function", bound=Callable[..., Any])


class Operator:
    """An entry of the table.

    Args:
        function: Takes values and returns `Work`; with `expands`, a `Builder` too, and returns a value.
        choices: The supported values of some attributes.
        moved: The inputs that older opsets give as attributes, with their types; None is the first input's.
        more_attributes: Those that a `**` parameter takes, with their annotations.
        refused_outputs: The names of the outputs after the first, if they are not supported.
        outputs: The most that it can have. With None, the function is told how many, as `outputs`.
        internal: ONNX has no such operator, so no file may hold it.
        takes_sequences: Its inputs may be sequences.
        knows_narrow: Its attributes may name narrow types, and it says which one its results stand for.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        expands: bool = False,
        choices: Mapping[str, Collection[Any]] = {},
        moved: Mapping[str, DType | None] = {},
        more_attributes: Mapping[str, str] = {},
        refused_outputs: tuple[str, ...] = (),
        outputs: int | None = 1,
        internal: bool = False,
        takes_sequences: bool = False,
        knows_narrow: bool = False,
    ) -> None:
        self.function, self.expands, self.choices, self.moved = function, expands, choices, moved
        self.refused_outputs, self.outputs, self.internal = refused_outputs, outputs, internal
        self.takes_sequences, self.knows_narrow = takes_sequences, knows_narrow
        code = function.__code__
        self.inputs = code.co_varnames[expands : code.co_argcount]
        self.fewest_inputs = len(self.inputs) - len(function.__defaults__ or ())
        self.is_variadic = bool(code.co_flags & CO_VARARGS)
        keywords = [
            x for x in code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if x != "outputs"
        ]
        self.attributes = {name: function.__annotations__[name] for name in keywords} | {**more_attributes}
        self.required = [name for name in keywords if name not in (function.__kwdefaults__ or ())]


OPERATORS: dict[str, Operator] = {}


def operator(name: str, **options: Any) -> Callable[[Function], Function]:
    """Registers a function under ONNX's name for it; `options` are those of `Operator`."""

    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, **options)
        return function

    return register


def expansion(name: str, **options: Any) -> Callable[[Function], Function]:
    """Registers an operator that is defined by others."""
    return operator(name, expands=True, **options)
