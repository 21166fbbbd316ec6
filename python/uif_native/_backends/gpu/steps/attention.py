"""Attention, as two products and a softmax. The scores are kept in float32."""

from __future__ import annotations

import math

import numpy as np

from ...._spec.steps import Step
from ...._spec.types import BOOL, FLOAT32, Array
from ..array import DeviceArray
from .arithmetic import apply
from .products import multiply
from .rows import by_rows
from .run import Run
from .table import is_float32, kind
from .views import reshaped

_BY_TOKEN = (0, 2, 1, 3)  # Heads are nearly always joined next, and in this order that takes no copy.


def _keys_and_values(run: Run) -> list[DeviceArray]:
    pairs = ((run.input(index), run.integers(index + 3)) for index in (1, 2))
    return [reshaped(run, x, tuple(shape)) if shape else x for x, shape in pairs]


def _number(run: Run, value: float) -> DeviceArray:
    return run.values.send(np.array(value, FLOAT32))


def _score(run: Run, q: DeviceArray, k: DeviceArray, scale: float, mask: DeviceArray | None) -> DeviceArray:
    shape = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    scores, keys = run.empty(shape, FLOAT32), k.transpose(*range(k.ndim - 2), -1, -2)
    fits = mask is None or np.broadcast_shapes(shape, mask.shape) == shape
    multiply(run, q, keys, scores, scale, mask if fits else None)
    return scores if mask is None or fits else apply(run, "add", [scores, mask], FLOAT32)


def _weigh(run: Run, scores: DeviceArray, v: DeviceArray, ending: str, result: DeviceArray) -> None:
    weights = by_rows(run, scores, [scores.ndim - 1], ["largest", "powers"], ending, v.dtype)
    multiply(run, weights, v, result)


@kind("softmax_product", "scale guarded fill fills_when may_round", when=is_float32, sizes=[4, 5])
def softmax_product(run: Run) -> DeviceArray:
    (k, v), flags, given = _keys_and_values(run), run.optional(6), run.parameters
    masks = [mask for mask in (run.optional(3), run.optional(7)) if mask is not None]
    scores = _score(run, run.input(0), k, given["scale"], masks.pop(0) if masks and flags is None else None)
    if flags is not None:
        choices = [_number(run, given.get("fill") or 0), scores]
        scores = apply(run, "where", [*choices[:: 1 if given.get("fills_when") else -1], flags], FLOAT32)
    for mask in masks:
        scores = apply(run, "add", [scores, mask], FLOAT32)
    result = run.empty(run.shapes[0], v.dtype, _BY_TOKEN if len(run.shapes[0]) == 4 else None)
    _weigh(run, scores, v, "softmax of numbers" if given.get("guarded") else "softmax", result)
    return result


def _is_plain(step: Step) -> bool:
    """Without a cap on the scores, or a number of keys for each sample."""
    return is_float32(step) and not step.parameters["softcap"] > 0 and not any(step.inputs[7:])


def _window(run: Run, queries: int, keys: int) -> Array | None:
    """Which keys each query sees."""
    behind, ahead, past = run.parameters["behind"], run.parameters["ahead"], run.optional(6)
    if behind < 0 and ahead < 0:
        return None
    distance = np.arange(keys) - np.arange(queries)[:, None] - (0 if past is None else past.shape[2])
    return np.asarray(((behind < 0) | (distance >= -behind)) & ((ahead < 0) | (distance <= ahead)))


def _bias(run: Run, mask: DeviceArray | None, window: Array | None) -> DeviceArray | None:
    """What the mask and the window add to the scores. A hidden key's NaN still spreads, as in ONNX."""
    zero, hidden = _number(run, 0), _number(run, -math.inf)
    if mask is not None and mask.dtype == BOOL:
        mask = apply(run, "where", [zero, hidden, mask], FLOAT32)
    elif mask is not None and mask.dtype.kind != "f":
        mask = apply(run, "copy", [mask], FLOAT32)
    if window is None:
        return mask
    return apply(run, "where", [zero if mask is None else mask, hidden, run.values.send(window)], FLOAT32)


@kind("attention", "scale softcap behind ahead may_round", when=_is_plain, sizes=[4, 5])
def attention(run: Run) -> DeviceArray:
    q, (k, v), mask, scale = run.input(0), _keys_and_values(run), run.optional(3), run.parameters["scale"]
    if mask is not None and mask.ndim:  # A mask that is too short hides the rest.
        k, v = (x[:, :, : mask.shape[-1]] for x in (k, v))
    window = _window(run, q.shape[2], k.shape[2])
    bias = _bias(run, mask, window)

    def grouped(x: DeviceArray) -> DeviceArray:
        """Each head of k and v serves a group of the queries' heads."""
        return x._broadcast((*q.shape[:3], k.shape[2]))._split(1, k.shape[1])

    scale = max(q.shape[3], 1) ** -0.5 if scale is None else scale
    scores = _score(
        run, q._split(1, k.shape[1]), k[:, :, None], scale, None if bias is None else grouped(bias)
    )
    may_hide_all = mask is not None or (window is not None and not window.any(axis=1).all())
    if bias is not None and may_hide_all:
        # A query that sees no key has no weights, even if its scores are NaN.
        largest = by_rows(run, bias, range(bias.ndim)[-1:], ["largest"], "total", FLOAT32)
        is_blind = apply(run, "equal", [largest, _number(run, -math.inf)], BOOL)
        scores = apply(run, "where", [_number(run, -math.inf), scores, grouped(is_blind)], FLOAT32)
    result = run.empty(run.shapes[0], v.dtype, _BY_TOKEN)
    _weigh(run, scores, v[:, :, None], "softmax of some", result._split(1, k.shape[1]))
    return result
