"""Where a step's result is best computed, so that nothing has to copy it afterwards."""

from __future__ import annotations

from typing import NamedTuple

from ..._spec.steps import Block, Step, Tensor

_VIEWS = ("reshape", "flatten", "squeeze", "unsqueeze", "transpose")


class Place(NamedTuple):
    """`width` channels from `first` on, of an image that has `channels` in all."""

    image: object
    first: int
    width: int
    channels: int


def leaving(block: Block, results: set[Tensor]) -> set[Tensor]:
    """The results, and the tensors that they are views of. Those get memory that the caller can keep."""
    tensors = set(results)
    for step in reversed(block.steps):
        if step.kind in _VIEWS and step.outputs[0] in tensors and step.inputs[0] is not None:
            tensors.add(step.inputs[0])
    return tensors


def concatenated(block: Block) -> dict[Tensor, Place]:
    """Puts the parts of each concatenation of channels inside it. The last one to want a part gets it."""
    places: dict[Tensor, Place] = {}
    for step in reversed(block.steps):
        counts = _channel_counts(step) if step.kind == "concat" else None
        if counts:
            whole = places.setdefault(step.outputs[0], Place(object(), 0, sum(counts), sum(counts)))
            first = whole.first
            for part, count in zip(filter(None, step.inputs), counts, strict=True):
                places.setdefault(part, whole._replace(first=first, width=count))
                first += count
    return places


def _channel_counts(step: Step) -> list[int] | None:
    shapes = [x.shape or () for x in step.inputs if x]
    rank = len(shapes[0])
    is_known = all(len(shape) == rank > 2 and isinstance(shape[1], int) for shape in shapes)
    return [shape[1] for shape in shapes] if is_known and step.parameters["axis"] in (1, 1 - rank) else None
