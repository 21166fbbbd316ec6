"""Says what runs where, and what was rewritten."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from .._formats.tflite.schema import CUSTOM, File, Operation, Subgraph
from .editing import origin_of
from .vela import Compiled, identity

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def has_weights(name: str) -> bool:
    return not name.startswith(CUSTOM) and ("CONV" in name or name == "FULLY_CONNECTED")


def multiply_adds(subgraph: Subgraph, operation: Operation) -> int:
    if not has_weights(operation.name) and operation.name != "BATCH_MATMUL":
        return 0
    first, weights, *rest = (subgraph.tensors[x].shape for x in operation.inputs)
    result = subgraph.tensors[operation.outputs[0]].shape
    if operation.name == "BATCH_MATMUL":
        return math.prod(result) * first[-2 if operation.options.get("adj_x") else -1]
    pixels = rest[0] if "TRANSPOSE" in operation.name else result
    return math.prod(pixels[:-1]) * math.prod(weights)


def shares(file: File, compiled: Compiled) -> dict[str, Any]:
    """Counted in the file that Vela was given. Its own counts are of the steps that it makes of those."""
    work = [
        (identity(graph, x), multiply_adds(graph, x)) for graph in file.subgraphs for x in graph.operations
    ]
    on_npu, total = (
        [count for key, count in work if key not in compiled.on_cpu],
        sum(count for _, count in work),
    )
    left = [key for key, _ in work if key in compiled.on_cpu]
    left += [key for key in compiled.on_cpu if key not in left]  # Vela may have made some of its own.
    return {
        "npu_operators": len(on_npu),
        "npu_share": len(on_npu) / max(len(on_npu) + len(left), 1),
        "multiply_adds": total,
        "npu_share_of_multiply_adds": sum(on_npu) / total if total else None,
        "cpu_operators": [
            {"operator": name, "name": origin_of(result), "reason": compiled.on_cpu[name, result]}
            for name, result in left
        ],
    }


def _computing(subgraph: Subgraph) -> Iterator[tuple[str, str, str]]:
    """Each operator but for conversions, with its result's name and type."""
    for x in subgraph.operations:
        if x.outputs and x.name not in _CONVERSIONS:
            yield x.name, subgraph.tensors[x.outputs[0]].name, subgraph.tensors[x.outputs[0]].type


def rewrites(before: File, after: File) -> list[dict[str, Any]]:
    """The operators that have given way to others on integers."""
    old, new = Counter(_computing(before.subgraphs[0])), Counter(_computing(after.subgraphs[0]))
    made: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for part in new - old:
        made[origin_of(part[1])].append(part)
    # What computes a port has the port's name, before and after.
    return [
        {"operator": operator, "name": origin_of(name), "dtype": dtype, "into": Counter(x[0] for x in parts)}
        for operator, name, dtype in old
        if (parts := made[origin_of(name)]) and all(x[2] != "float32" for x in parts)
        if (operator, name, dtype) not in new or name == origin_of(name)
    ]
