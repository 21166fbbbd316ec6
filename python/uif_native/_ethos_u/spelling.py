"""Spells the float operators that the NPU lacks with those that it has, so that they can be rounded."""

from __future__ import annotations

import math

import numpy as np

from .._formats.tflite.schema import File, Operation
from .._spec.types import FLOAT32
from .editing import Editor, rewritten

_NEVER_NEGATIVE = ("SQRT", "RSQRT", "EXP", "LOGISTIC", "ABS", "RELU", "RELU6")
_KEEPING_SIGN = ("MEAN", "RESHAPE", "BROADCAST_TO", "TILE")
_TINY = 1e-30
_FURTHEST = 6  # How many operators back a sign is looked for.


def _pair(editor: Editor, name: str, a: int, b: int, activation: int = 0) -> int:
    options = f"{name.title()}Options", {"fused_activation_function": activation}
    return editor.add(name, [a, b], np.broadcast_shapes(editor.shape(a), editor.shape(b)), a, options)


def _number(editor: Editor, number: float) -> int:
    return editor.constant(np.array(number, FLOAT32))


def _each(editor: Editor, name: str, x: int) -> int:
    return editor.add(name, [x], editor.shape(x), x)


def _of_rows(editor: Editor, name: str, x: int) -> int:
    *others, _ = editor.shape(x)
    options = "ReducerOptions", {"keep_dims": True}
    return editor.add(name, [x, editor.integers([len(others)])], [*others, 1], x, options)


def _is_never_negative(editor: Editor, x: int, reach: int = _FURTHEST) -> bool:
    if (values := editor.stored(x)) is not None:
        return bool((values >= 0).all())
    if not reach or not (source := editor.producers.get(x)):
        return False
    signs = (_is_never_negative(editor, each, reach - 1) for each in source.inputs)
    if source.name in ("ADD", "MUL", "MAXIMUM"):
        return any(signs) if source.name == "MAXIMUM" else all(signs)
    return source.name in _NEVER_NEGATIVE or (source.name in _KEEPING_SIGN and next(signs))


def _inverse(editor: Editor, x: int) -> int | None:
    values, source = editor.stored(x), editor.producers.get(x)
    if values is not None:
        return editor.constant(np.asarray(1 / values)) if (np.abs(values) > _TINY).all() else None
    if source and source.name == "SQRT":
        return _each(editor, "RSQRT", source.inputs[0])
    if not _is_never_negative(editor, x):
        return None
    root = _each(editor, "RSQRT", x)
    return _pair(editor, "MUL", root, root)


def _log_softmax(editor: Editor, x: int) -> int:
    gaps = _pair(editor, "SUB", x, _of_rows(editor, "REDUCE_MAX", x))
    means = _of_rows(editor, "MEAN", _each(editor, "EXP", gaps))
    total = _pair(editor, "MUL", means, _number(editor, editor.shape(x)[-1]))
    return _pair(editor, "SUB", gaps, _each(editor, "LOG", total))


def _spell(editor: Editor, operation: Operation) -> int | None:
    if editor.tensors[operation.outputs[0]].type != "float32":
        return None
    match operation.name, operation.inputs:
        case "DIV", (a, b) if (inverse := _inverse(editor, b)) is not None:
            return _pair(editor, "MUL", a, inverse, operation.options.get("fused_activation_function", 0))
        case "NEG", (x,):
            return _pair(editor, "MUL", x, _number(editor, -1))
        case "SQUARE", (x,):
            return _pair(editor, "MUL", x, x)
        case "SQUARED_DIFFERENCE", (a, b):
            gaps = _pair(editor, "SUB", a, b)
            return _pair(editor, "MUL", gaps, gaps)
        case "POW", (x, y) if (power := editor.stored(y)) is not None and power.ravel().tolist() in (
            [2],
            [3],
        ):
            square = _pair(editor, "MUL", x, x)
            return square if power.item() == 2 else _pair(editor, "MUL", square, x)
        # In 16 bits, LiteRT's reference kernel for a sum is wrong, and that for a mean is not.
        case "SUM", (x, axes) if count := math.prod(editor.shape(operation.outputs[0])):
            means = editor.add(
                "MEAN",
                [x, axes],
                editor.shape(operation.outputs[0]),
                x,
                ("ReducerOptions", operation.options),
            )
            return _pair(editor, "MUL", means, _number(editor, math.prod(editor.shape(x)) / count))
        case "LOG_SOFTMAX", (x,):
            return _log_softmax(editor, x)
    return None


def _spell_root(editor: Editor, operation: Operation) -> int | None:
    if operation.name != "SQRT" or editor.tensors[x := operation.inputs[0]].type != "float32":
        return None
    return _pair(editor, "MUL", x, _each(editor, "RSQRT", _pair(editor, "ADD", x, _number(editor, _TINY))))


def spelled(file: File, has_samples: bool) -> File:
    """Without samples, nothing could give levels to the values between the parts of a longer spelling."""
    if not has_samples:
        return rewritten(file, lambda editor, x: _spell(editor, x) if x.name in ("NEG", "SQUARE") else None)
    return rewritten(rewritten(file, _spell), _spell_root)  # A root that only divides is gone by then.
