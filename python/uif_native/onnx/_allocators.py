"""What programs say to tune ONNX Runtime's allocators. It has no effect: a run's memory is planned."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo(NamedTuple):
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *limits: Any) -> None:
        pass


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    pass


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Any, arena: OrtArenaCfg | None
) -> None:
    pass
