"""Turns a file's remaining float operators into integer ones, since the NPU has no others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._formats.tflite.export.draft import levels_for
from .._formats.tflite.export.table import within_reach
from .._formats.tflite.schema import File, Operation, Quantization, Subgraph
from .._optimize.quantization.rounding import round_weights
from .._spec.types import FLOAT32, INT32, INT64, Array
from .editing import Editor, Levels, levels_of, origin_of, readers_in, rewritten
from .ranges import Feeds, Range, in_16_bits, measure

_VIEWS = ("RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "SQUEEZE", "EXPAND_DIMS", "GATHER", "REDUCE_MAX")
# Their results are some of their first input's values, or zeros. So it is all one when they are rounded.
_SELECTING = (
    *(
        *_VIEWS,
        "SLICE",
        "TILE",
        "BROADCAST_TO",
        "REVERSE_V2",
        "PAD",
        "MIRROR_PAD",
        "MAX_POOL_2D",
        "REDUCE_MIN",
    ),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESIZE_NEAREST_NEIGHBOR"),
)
_KEEPING_LEVELS = (*_SELECTING, "AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_SHARING_LEVELS = ("CONCATENATION", "PACK", "PADV2", "MAXIMUM", "MINIMUM")
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
# A run of these, such as a normalisation, is done in 16 bits, because its errors would pile up in 8.
_ARITHMETIC = ("ADD", "SUB", "MUL", "MEAN", "RSQRT", "EXP", "LOG")
_FIXED_LEVELS = {
    "LOGISTIC": Levels(1 / 256, -128),
    "SOFTMAX": Levels(1 / 256, -128),
    "TANH": Levels(1 / 128, 0),
}
_OTHERS = (*_CLAMPS, "HARD_SWISH", "LEAKY_RELU", "PRELU", "GELU", "ELU", "ABS", "SUM", "BATCH_MATMUL")
_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
_ROUNDABLE = {*_KEEPING_LEVELS, *_SHARING_LEVELS, *_ARITHMETIC, *_FIXED_LEVELS, *_OTHERS, *_CHANNEL_AXES}
# RSQRT and LOG are tables of so many steps, which cannot follow their curves within the first.
_TABLE_STEPS = 256
_WIDEST_SUM = 2**12  # TFLite's ADD cannot bridge a greater ratio between an input's scale and its result's.
_LARGEST_BIAS = 2**30


def _floats(subgraph: Subgraph, tensors: Sequence[int]) -> list[int]:
    """Those that are computed or fed."""
    return [
        x
        for x in tensors
        if x >= 0 and subgraph.tensors[x].type == "float32" and subgraph.tensors[x].data is None
    ]


def _candidates(subgraph: Subgraph) -> list[Operation]:
    """Those that adjoin integers or a port. Amid the CPU's floats, rounding would only add work."""
    conversions = [x for x in subgraph.operations if x.name in ("QUANTIZE", "DEQUANTIZE")]
    reached = {
        *subgraph.inputs,
        *subgraph.outputs,
        *(each for x in conversions for each in x.inputs + x.outputs),
    }
    waiting = {
        place: _floats(subgraph, x.inputs + x.outputs)
        for place, x in enumerate(subgraph.operations)
        if x.name in _ROUNDABLE and len(_floats(subgraph, x.outputs)) == 1
    }
    found: list[int] = []
    while joining := [place for place, tensors in waiting.items() if not reached.isdisjoint(tensors)]:
        found += joining
        reached.update(x for place in joining for x in waiting.pop(place))
    return [subgraph.operations[place] for place in sorted(found)]


def _spanning(values: Array) -> Levels:
    return Levels(*levels_for(values))


def _on_levels(editor: Editor, operation: Operation, inputs: Sequence[int], levels: Levels) -> int:
    key, shape = "fused_activation_function", editor.shape(operation.outputs[0])
    changes = {key: within_reach(operation.options[key], levels.scale)} if key in operation.options else {}
    return editor.again(operation, inputs, shape, levels, **changes)


def _as_a_term(own: Levels, values: Array | None, total: Levels) -> Levels:
    """The scale of a stored epsilon, or of zeros, would be too far from that of the sum."""
    if values is None:
        return own
    return own._replace(scale=max(own.scale * bool(values.any()), total.scale / _WIDEST_SUM))


def _too_steep(subgraph: Subgraph, candidates: Sequence[Operation], ranges: dict[int, Range]) -> set[int]:
    """The results of each curve that a table cannot follow, and of the arithmetic that must be as exact."""
    readers, names = readers_in(subgraph), [origin_of(x.name) for x in subgraph.tensors]
    steep = {
        x.outputs[0]
        for x in candidates
        if x.name in ("RSQRT", "LOG")
        if not ((seen := ranges.get(x.inputs[0])) and 0 < seen.high <= seen.low * _TABLE_STEPS)
    }
    origins = {names[x] for x in steep}
    found = steep | {
        x.outputs[0] for x in candidates if names[x.outputs[0]] in origins or not steep.isdisjoint(x.inputs)
    }
    for operation in reversed(candidates):
        (result,) = operation.outputs
        if operation.name in _ARITHMETIC and all(
            x and not found.isdisjoint(x.outputs) for x in readers[result]
        ):
            found.add(result)
    return found


def in_integers(file: File, feeds: Feeds | None) -> File:
    """Without feeds, only the operators whose levels follow from their neighbours' are turned."""
    subgraph = file.subgraphs[0]
    candidates = _candidates(subgraph)
    tensors = _floats(subgraph, list({each: 0 for x in candidates for each in x.inputs + x.outputs}))
    ranges = measure(file, tensors, feeds) if feeds and tensors else {}
    in_floats = _too_steep(subgraph, candidates, ranges)
    chosen = [x for x in candidates if x.outputs[0] not in in_floats]
    return rewritten(file, _Rounding(subgraph, chosen, ranges).rule)


class _Rounding:
    """Each turned operator is followed by a DEQUANTIZE, which drops out unless floats are still read."""

    def __init__(self, subgraph: Subgraph, candidates: Sequence[Operation], ranges: dict[int, Range]) -> None:
        self._old, self._ranges, self._readers = subgraph, ranges, readers_in(subgraph)
        self._candidates = {x.outputs[0] for x in candidates}
        self._producers = {x.outputs[0]: x for x in subgraph.operations if x.outputs}
        self._held: dict[int, int] = {}  # The integers that stand for a float tensor.
        self._forms: dict[tuple[int, Levels], int] = {}
        self._destined: dict[int, Levels | None] = {}
        self._reaching_arithmetic: set[int] = set()
        for operation in reversed(subgraph.operations):
            self._look_ahead(operation)

    def _look_ahead(self, operation: Operation) -> None:
        """Notes the levels that each tensor is rounded to in the end, before anything computes on it."""
        name, result, levels = operation.name, (*operation.outputs, -1)[0], None
        if name == "QUANTIZE":
            levels = levels_of(self._old.tensors[result])
        elif result in self._candidates and name in (*_SELECTING, *_SHARING_LEVELS, *_CLAMPS):
            levels = None if result in self._old.outputs else self._destined.get(result)
        if levels and levels.type == "uint8":
            levels = Levels(levels.scale, levels.zero_point - 128)
        for x in operation.inputs:
            other = self._destined.get(x, levels)
            if levels and other and other != levels:
                self._destined[x] = _spanning(np.concatenate([levels.ends, other.ends]))
            else:
                self._destined[x] = other and levels if levels is None or levels.type == "int8" else None
        passes_on = name in _VIEWS and result in self._reaching_arithmetic
        if result in self._candidates and (name in _ARITHMETIC or passes_on):
            self._reaching_arithmetic.update(operation.inputs)

    def _in_8_bits(self, x: int) -> Levels | None:
        destined = None if x in self._old.outputs else self._destined.get(x)
        return destined or (self._ranges[x].in_8_bits if x in self._ranges else None)

    def _levels(self, editor: Editor, x: int, is_wide: bool) -> Levels | None:
        """Those that suit a float tensor best."""
        if (values := editor.stored(x)) is not None:
            if not np.abs(values).max(initial=0) < 1e30:
                return None
            return in_16_bits(values.min(initial=0), values.max(initial=0)) if is_wide else _spanning(values)
        own = editor.levels(self._held[x]) if x in self._held else None
        if own and own.type == ("int16" if is_wide else "int8"):
            return own
        if not is_wide:
            return self._in_8_bits(x) or (own and _spanning(own.ends))
        return in_16_bits(*self._ranges[x][:2]) if x in self._ranges else None

    def _as(self, editor: Editor, x: int, levels: Levels) -> int:
        if (values := editor.stored(x)) is not None:
            return editor.constant(levels.rounded(values), levels.quantization)
        if x not in self._held and x in self._old.inputs and (first := self._in_8_bits(x)):
            self._held[x] = editor.requantize(x, first)  # It can become the port only if all share it.
        if (x, levels) not in self._forms:
            self._forms[x, levels] = editor.requantize(self._held.get(x, x), levels)
        return self._forms[x, levels]

    def _is_wide(self, editor: Editor, x: int) -> bool:
        return x in self._held and editor.tensors[self._held[x]].type == "int16"

    def rule(self, editor: Editor, renamed: Operation) -> int | None:
        (result,) = renamed.outputs
        operation = self._producers[result]  # Floats go by their old indices, and the rest by their new.
        floats = _floats(self._old, operation.inputs)
        inputs = [
            old if old in floats else new for old, new in zip(operation.inputs, renamed.inputs, strict=True)
        ]
        if operation.name == "DEQUANTIZE" and editor.levels(inputs[0]) and editor.stored(inputs[0]) is None:
            self._held[result] = inputs[0]
        elif operation.name == "QUANTIZE" and floats and (levels := editor.levels(result)):
            is_shared = floats[0] in self._old.inputs and len(self._readers[floats[0]]) > 1
            if floats[0] in self._held or (is_shared and levels.type == "int8"):
                return self._as(editor, floats[0], levels)
        elif operation.name == "ARG_MAX" and floats and floats[0] in self._held:
            if levels := self._levels(editor, floats[0], False):
                inputs[0] = self._as(editor, floats[0], levels)
                return editor.again(operation, inputs, editor.shape(result), result)
        elif result in self._candidates and (integers := self._turned(editor, operation, inputs)) is not None:
            self._held[result] = integers
            if result in self._old.outputs and (levels := self._levels(editor, result, False)):
                integers = self._as(editor, result, levels)
            return editor.add("DEQUANTIZE", [integers], editor.shape(result), result)
        return None

    def _turned(self, editor: Editor, operation: Operation, inputs: list[int]) -> int | None:
        name, (result,) = operation.name, operation.outputs
        if name in _CHANNEL_AXES:
            return self._layer(editor, operation, inputs)
        places = [place for place, x in enumerate(inputs) if editor.tensors[x].type == "float32"]
        is_wide = any(self._is_wide(editor, inputs[place]) for place in places)
        if name in _ARITHMETIC:
            is_wide = is_wide or name in ("RSQRT", "LOG") or result in self._reaching_arithmetic
            is_wide = is_wide and result in self._ranges
        else:
            is_wide = is_wide and name in _VIEWS and result in self._reaching_arithmetic
        levels = _FIXED_LEVELS.get(name) or self._levels(editor, result, is_wide)
        if levels and name == "ADD":
            inputs = self._without_excess(editor, inputs, levels)
        forms = [
            levels if name in _SHARING_LEVELS else self._levels(editor, inputs[x], is_wide) for x in places
        ]
        if levels and name in ("ADD", "SUB"):
            forms = [
                x and _as_a_term(x, editor.stored(inputs[at]), levels)
                for x, at in zip(forms, places, strict=True)
            ]
            if any(x and x.scale > levels.scale * _WIDEST_SUM for x in forms):
                return None
        if name in _KEEPING_LEVELS or (name in _CLAMPS and levels is None):
            levels = forms[0] if forms else None
        if levels is None or not all(forms):
            return None
        for place, form in zip(places, filter(None, forms), strict=True):
            inputs[place] = self._as(editor, inputs[place], form)
        return _on_levels(editor, operation, inputs, levels)

    def _without_excess(self, editor: Editor, terms: list[int], levels: Levels) -> list[int]:
        """A stored mask need only be large enough to push the sum to the end of its levels."""
        for place, other in enumerate(reversed(terms)):
            if (values := editor.stored(terms[place])) is not None and other in self._ranges:
                ends = levels.ends - in_16_bits(*self._ranges[other][:2]).ends[::-1]
                return [other, editor.constant(np.array(np.clip(values, *ends), FLOAT32))]
        return terms

    def _layer(self, editor: Editor, operation: Operation, inputs: list[int]) -> int | None:
        """One that a quantizer left in float, or whose result it did not round."""
        (result,), axis = operation.outputs, _CHANNEL_AXES[operation.name]
        x_at, bias_at = (2, 3) if operation.name == "TRANSPOSE_CONV" else (0, 2)
        inputs = [*inputs, -1][: bias_at + 1]
        own, levels = (self._levels(editor, x, False) for x in (inputs[x_at], result))
        weights = editor.stored(inputs[1])
        if not own or not levels or weights is None or weights.dtype != FLOAT32:
            return None
        bias = np.zeros(weights.shape[axis]) if inputs[bias_at] < 0 else editor.stored(inputs[bias_at])
        if bias is None or not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            return None
        integers, scales, _ = round_weights(weights, axis, np.abs(bias) / (own.scale * _LARGEST_BIAS))
        sum_scales, zeros = scales * np.float32(own.scale), np.zeros(len(scales), INT64)
        inputs[x_at] = self._as(editor, inputs[x_at], own)
        inputs[1] = editor.constant(integers, Quantization(scales, zeros, axis))
        steps = np.rint(bias.astype(float) / sum_scales).astype(INT32)
        inputs[bias_at] = editor.constant(steps, Quantization(sum_scales, zeros))
        return _on_levels(editor, operation, inputs, levels)
