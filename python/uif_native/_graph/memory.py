"""Gives every intermediate tensor a place in one block, reusing the places of those no longer needed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .builder import Step
from .tensor import Storage, Tensor

ALIGNMENT = 64


def assign_offsets(
    steps: Sequence[Step], inputs: Iterable[Tensor], outputs: Iterable[Tensor]
) -> tuple[dict[Storage, int], int]:
    """Returns each storage's offset and the block's size, in bytes."""
    touched = [list(inputs), *map(_tensors, steps), list(outputs)]
    last_use = {tensor.storage: time for time, tensors in enumerate(touched) for tensor in tensors}
    offsets: dict[Storage, int] = {}
    live: list[Storage] = []
    for time, (step, tensors) in enumerate(zip([None, *steps, None], touched, strict=True)):
        live = [storage for storage in live if last_use[storage] >= time]
        for tensor in tensors:
            if tensor.is_constant or tensor.storage in offsets:
                continue
            donors = _donors(step) if step is not None and tensor is step.out else []
            donor = next((storage for storage in donors if last_use[storage] == time), None)
            if donor is None:
                taken = sorted((offsets[storage], storage.nbytes) for storage in live)
                offsets[tensor.storage] = _first_gap(taken, tensor.storage.nbytes)
            else:
                offsets[tensor.storage] = offsets[donor]
            live.append(tensor.storage)
    return offsets, max((offset + storage.nbytes for storage, offset in offsets.items()), default=0)


def _tensors(step: Step) -> list[Tensor]:
    return [argument for argument in step.arguments if isinstance(argument, Tensor)]


def _donors(step: Step) -> list[Storage]:
    """The storages that the step reads only element for element with its result."""
    assert step.out is not None
    out = step.out
    twins = [
        tensor.storage
        for tensor in step.may_overwrite
        if not tensor.is_constant
        and tensor.storage.nbytes == out.storage.nbytes
        and replace(tensor, storage=out.storage) == out
    ]
    operands = [tensor.storage for tensor in _tensors(step)]
    return [storage for storage in twins if operands.count(storage) == twins.count(storage)]


def _first_gap(taken: list[tuple[int, int]], size: int) -> int:
    start = 0
    for offset, length in taken:
        if offset - start >= size:
            break
        start = max(start, -(-(offset + length) // ALIGNMENT) * ALIGNMENT)
    return start
