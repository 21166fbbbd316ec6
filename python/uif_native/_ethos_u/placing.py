"""Asks Vela what it leaves on the CPU, rewrites that, and asks again."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from .._formats.tflite.schema import File, Operation
from .editing import Editor, origin_of, rewritten
from .rules import RULES, is_unrolled
from .vela import Compiled, VelaError

Compiler = Callable[[File], Compiled]
_MOST_ROUNDS = 6  # What a rule writes may need a rule itself.


def _rewrite(file: File, wanted: Callable[[Editor, Operation], bool]) -> tuple[File, list[str]]:
    """Also gives the names of the results that are now computed in another way."""
    changed: dict[str, None] = {}

    def rule(editor: Editor, operation: Operation) -> int | None:
        if operation.name not in RULES or not wanted(editor, operation):
            return None
        x, (result,) = operation.inputs[2 if operation.name == "TRANSPOSE_CONV" else 0], operation.outputs
        if not editor.levels(x) or 0 in editor.shape(x) + editor.shape(result):
            return None
        if (replacement := RULES[operation.name](editor, operation)) is not None:
            changed[origin_of(editor.name)] = None
        return replacement

    return rewritten(file, rule), list(changed)


def _relieved(file: File, compiled: Compiled, origins: Collection[str]) -> tuple[File, list[str]]:
    """Of the operators on the CPU, rewrites those that stem from these results."""
    return _rewrite(
        file, lambda editor, x: (x.name, editor.name) in compiled.on_cpu and origin_of(editor.name) in origins
    )


def _cycles(file: File, compile_file: Compiler) -> float:
    """Infinity, if Vela fails."""
    try:
        return float(compile_file(file).estimates["cycles"])
    except VelaError:
        return math.inf


def _attempt(file: File, origins: Collection[str], compile_file: Compiler) -> tuple[File, set[str]]:
    """Also gives the origins whose rewrites did not help."""
    changed: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        compiled = compile_file(file)
        following, tried = _relieved(file, compiled, origins)
        if not tried:
            break
        if _cycles(following, compile_file) == math.inf:
            while len(tried) > 1:
                first, second = tried[: len(tried) // 2], tried[len(tried) // 2 :]
                fails = _cycles(_relieved(file, compiled, first)[0], compile_file) == math.inf
                tried = first if fails else second
            return file, set(tried)
        file, changed = following, changed.union(tried)
    return file, changed & {origin_of(name) for _, name in compile_file(file).on_cpu}


def placed(file: File, compile_file: Compiler) -> File:
    """The file with each rewrite that takes an operator wholly off the CPU, or spares Vela's unrolling."""
    other, unrolled = _rewrite(file, is_unrolled)
    if unrolled and _cycles(other, compile_file) < _cycles(file, compile_file):
        file = other
    origins = {origin_of(name) for _, name in compile_file(file).on_cpu}
    while True:
        result, failed = _attempt(file, origins, compile_file)
        if not failed:
            return result
        origins -= failed
