"""The settings that programs written for ONNX Runtime pass to a session."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass
from typing import Any

from uif_native._core import runtime

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` is this session's thread count; 0 follows `uif_native.set_num_threads`.

    The others tune ONNX Runtime's own machinery, and have no effect here.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = 2


def get_available_providers() -> list[str]:
    return [PROVIDER]


def read_thread_count(options: Any) -> int:
    """Of our `SessionOptions`, ONNX Runtime's, or None."""
    if options is None:
        return 0
    if not hasattr(options, "intra_op_num_threads"):
        raise TypeError(f"sess_options must be a SessionOptions or None, not {options!r}")
    count = options.intra_op_num_threads
    if not hasattr(count, "__index__") or not 0 <= operator.index(count) <= runtime.MAX_THREADS:
        raise ValueError(f"intra_op_num_threads must be from 0 to {runtime.MAX_THREADS}, not {count!r}")
    return operator.index(count)
