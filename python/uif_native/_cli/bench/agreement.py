"""Whether two runtimes gave the same outputs, as nearly as the model allows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._formats.files import format_of
from ..._spec.types import Array
from ..run.results import as_arrays

# Each is relative to an output's largest value.
FLOAT32_TOLERANCE = 1e-3
_ROUGH_PRECISIONS = ("fast", "float16")
ROUGH_TOLERANCE = 2e-2  # With 16-bit floats, or the fast precision.
QUANTIZED_TOLERANCE = 0.1  # One value that rounds the other way changes every layer after it.
NEGLIGIBLE = 1e-6  # Absolute. Runtimes' sigmoids differ so much, and an output may be all near zero.

_MASKING = 1e4  # A value this large that both runtimes give exactly is a mask, and sets no scale.
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_QUANTIZING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention", "QGemm", "MatMulNBits")


@dataclass(frozen=True)
class Standard:
    tolerance: float
    random: frozenset[str] = frozenset()  # The values that depend on random numbers.


@dataclass
class Verdict:
    difference: float = 0.0  # The largest, relative to its output's largest value.
    faults: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()  # Why, for each output that could not be compared.


def _with_inner_nodes(nodes: Iterable[Any], functions: Mapping[tuple[str, str], Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        bodies = [graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)]
        bodies += filter(None, [functions.get((node.domain, node.op_type))])
        for body in bodies:
            yield from _with_inner_nodes(body.node, functions)


def _draws(node: Any) -> bool:
    return bool(node.op_type.startswith(_RANDOM) or (node.op_type == "Dropout" and any(node.input[2:])))


def standard_for(path: Path, precision: str) -> Standard:
    kind = format_of(path)
    if kind == "onnx":
        return _standard_for_onnx(path, precision)
    if kind == "tflite":
        from ..._formats.tflite.parsing import read_file

        if any(x.is_quantized for subgraph in read_file(path).subgraphs for x in subgraph.tensors):
            return Standard(QUANTIZED_TOLERANCE)
    return Standard(ROUGH_TOLERANCE if precision in _ROUGH_PRECISIONS else FLOAT32_TOLERANCE)


def _standard_for_onnx(path: Path, precision: str) -> Standard:
    onnx = require("onnx", extra="onnx")
    model = onnx.load_model(path, format="protobuf", load_external_data=False)
    functions = {(function.domain, function.name): function for function in model.functions}
    random: set[str] = set()
    for node in model.graph.node:
        if any(_draws(x) or not random.isdisjoint(x.input) for x in _with_inner_nodes([node], functions)):
            random.update(filter(None, node.output))
    nodes = list(_with_inner_nodes(model.graph.node, functions))
    types = {port.type.tensor_type.elem_type for port in model.graph.input}
    types |= {
        field.i for node in nodes for field in node.attribute if (node.op_type, field.name) == ("Cast", "to")
    }
    types |= {tensor.data_type for tensor in model.graph.initializer}
    is_rough = precision in _ROUGH_PRECISIONS or types & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
    is_quantized = any(node.op_type.startswith(_QUANTIZING) for node in nodes)
    tolerance = QUANTIZED_TOLERANCE if is_quantized else ROUGH_TOLERANCE if is_rough else FLOAT32_TOLERANCE
    return Standard(tolerance, frozenset(random))


def _is_exact(array: Array, tolerance: float) -> bool:
    is_quantized = tolerance == QUANTIZED_TOLERANCE and array.dtype.kind in "iu" and array.itemsize <= 2
    return array.dtype.kind in "OUSbiu" and not is_quantized


def _compare(ours: Array, theirs: Array, tolerance: float) -> tuple[float, str]:
    """The relative difference, and what is wrong if anything is."""
    if ours.shape != theirs.shape:
        return 0, f"has the shape {list(theirs.shape)}, and ours {list(ours.shape)}"
    if _is_exact(ours, tolerance):
        if ours.dtype.kind == "O":  # LiteRT and TensorFlow give bytes.
            texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in theirs.flat]
            theirs = np.array(texts, object).reshape(theirs.shape)
        count = np.count_nonzero(ours != theirs)
        return 0, f"differs in {count} of {ours.size} values" if count else ""
    pair = np.stack([ours.astype(np.float64).ravel(), theirs.astype(np.float64).ravel()])
    finite = np.isfinite(pair).all(axis=0)
    if not np.array_equal(pair[0, ~finite], pair[1, ~finite], equal_nan=True):
        return 0, "has NaN or infinity in other places"
    halves = pair[:, finite] / 2  # Their difference cannot overflow.
    halves = halves[:, (halves[0] != halves[1]) | (np.abs(halves[0]) < _MASKING / 2)]
    gap = np.abs(halves[0] - halves[1]).max(initial=0)
    relative = float(gap / np.abs(halves).max()) if gap else 0.0
    is_close = relative <= tolerance or gap <= NEGLIGIBLE / 2
    return relative, "" if is_close else f"differs by {relative:.2g} of its largest value"


def _has_no_number(value: Any) -> bool:
    array = np.asarray(value)
    return array.size > 0 and array.dtype.kind in "fV" and not np.isfinite(array.astype(np.float64)).any()


def judge(ours: Mapping[str, Any], theirs: Iterable[Any], standard: Standard) -> Verdict:
    verdict, theirs = Verdict(), list(theirs)
    if len(theirs) != len(ours):
        return Verdict(faults=(f"it gave {len(theirs)} outputs, and we {len(ours)}",))
    for (name, our_value), their_value in zip(ours.items(), theirs, strict=True):
        mine, other = as_arrays(name, our_value), as_arrays(name, their_value)
        if mine.keys() == other.keys():
            parts = [_compare(np.asarray(mine[x]), np.asarray(other[x]), standard.tolerance) for x in mine]
        else:
            parts = [(0, "has another number of items")]
        fault = next((fault for _, fault in parts if fault), "")
        if fault and name in standard.random:
            verdict.unchecked += (f"the output {name!r} is random, and is not compared",)
            continue
        if not fault and mine and all(map(_has_no_number, mine.values())):
            verdict.unchecked += (
                f"the output {name!r} is all NaN or infinity; give inputs that suit the model",
            )
        verdict.difference = max([verdict.difference, *(difference for difference, _ in parts)])
        verdict.faults += (f"the output {name!r} {fault}",) if fault else ()
    return verdict
