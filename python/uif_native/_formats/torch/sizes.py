"""PyTorch's symbolic sizes."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis


def fixed(size: Any) -> int | None:
    """Its value, if that is the same in every call. Asking PyTorch would make it so."""
    if isinstance(size, torch.SymInt):
        return int(size.node.expr) if size.node.expr.is_Integer else None
    return size if isinstance(size, int) else None


def are_same(first: Any, second: Any) -> bool:
    """Whether two lists of sizes are equal in every call."""
    return list(map(str, first)) == list(map(str, second))


def derive_sizes_from_inputs(graph: fx.Graph) -> None:
    """To ask a tensor for its size would end the segment that computes it, so the size is worked out."""
    tracer = fx.proxy.GraphAppendingTracer(graph)
    symbols = {}
    for node in list(graph.nodes):
        size = node.meta.get("val")
        if not isinstance(size, torch.SymInt):
            continue
        if node.op == "placeholder":
            symbols[size.node.expr] = fx.Proxy(node, tracer)
        elif node.target is torch.ops.aten.sym_size.int and size.node.expr.free_symbols <= symbols.keys():
            with graph.inserting_before(node), contextlib.suppress(KeyError, NotImplementedError):
                derived: Any = sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr)
                if isinstance(derived, fx.Proxy):
                    derived.node.meta["val"] = size
                    node.replace_all_uses_with(derived.node)
                    graph.erase_node(node)
