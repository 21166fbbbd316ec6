"""Asks Vela what it leaves on the CPU, rewrites that, and asks again."""

from __future__ import annotations

from collections.abc import Callable, Collection

from .._formats.tflite.schema import File, Operation
from .editing import Editor, origin_of, rewritten
from .rules import RULES
from .vela import Compiled, VelaError

_MOST_ROUNDS = 6  # What a rule writes may need a rule itself.


def _round(file: File, compiled: Compiled, declined: Collection[str]) -> tuple[File, set[str]]:
    """Also gives the names of the results that are now computed in another way."""
    tried: set[str] = set()

    def rule(editor: Editor, operation: Operation) -> int | None:
        origin, name = origin_of(editor.name), operation.name
        if (name, editor.name) not in compiled.on_cpu or name not in RULES or origin in declined:
            return None
        x, (result,) = operation.inputs[2 if name == "TRANSPOSE_CONV" else 0], operation.outputs
        if not editor.levels(x) or 0 in editor.shape(x) + editor.shape(result):
            return None
        if (replacement := RULES[name](editor, operation)) is not None:
            tried.add(origin)
        return replacement

    return rewritten(file, rule), tried


def placed(file: File, compile_file: Callable[[File], Compiled]) -> File:
    """The file with each rewrite that takes an operator wholly off the CPU."""
    declined: set[str] = set()
    while True:
        current, compiled, changed = file, compile_file(file), set[str]()
        for _ in range(_MOST_ROUNDS):
            following, tried = _round(current, compiled, declined)
            if not tried:
                break
            try:
                current, compiled = following, compile_file(following)
            except VelaError:  # The operators can still run on the CPU.
                break
            changed |= tried
        if not (failed := changed & {origin_of(name) for _, name in compiled.on_cpu}):
            return current
        declined |= failed
