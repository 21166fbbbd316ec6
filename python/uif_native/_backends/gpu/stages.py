"""Shares a model's steps between a GPU and the CPU, so that the two take as few turns as they can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._spec.steps import Block, Step, Tensor
from .steps.table import KINDS

# These may give another result each time, or hold what only a bound program can run.
_NEVER_FOLDED = frozenset(("random", "multinomial", "host", "if", "loop", "layer", "recurrent"))


class Stage(NamedTuple):
    """Steps that one of the two runs in a row. Their outputs are what later stages or the caller read."""

    block: Block
    on_gpu: bool
    folded: frozenset[int]  # The steps that follow from the feeds' shapes, and so are done only in recording.
    for_host: frozenset[Tensor]  # The outputs that the CPU or the caller reads.
    for_gpu: frozenset[Tensor]


def reads_only_shape(step: Step) -> bool:
    return step.kind in ("shape", "size")


def _varying(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [x for x in tensors if x is not None and x.constant is None]


def _is_foldable(step: Step, known: set[Tensor]) -> bool:
    if step.kind in _NEVER_FOLDED or any(x and x.container for x in (*step.inputs, *step.outputs)):
        return False
    # Rows of a stored matrix, such as position embeddings, are better picked where the matrix lies.
    table = step.inputs[0].constant if step.kind == "gather" and step.inputs[0] else None
    if table is not None and table.ndim > 1 and table.dtype.kind == "f":
        return False
    return reads_only_shape(step) or known.issuperset(_varying(step.inputs))


def divide(block: Block, supports: Callable[[Step], bool]) -> list[Stage]:
    # Turns are numbered from 0, and the GPU has the odd ones. Each step takes the first that it can.
    turn_of: dict[Tensor, int] = {}
    turns: dict[int, list[tuple[Step, bool]]] = {}
    known: set[Tensor] = set()
    for step in block.steps:
        is_folded = on_gpu = _is_foldable(step, known)
        if is_folded:
            known.update(step.outputs)
        elif supports(step):
            kind, source = KINDS[step.kind], step.inputs[0]
            sizes = [x for place, x in enumerate(step.inputs) if place in kind.sizes]
            is_on_cpu = source in turn_of and turn_of[source] % 2 == 0
            on_gpu = known.issuperset(_varying(sizes)) and not (kind.is_view and is_on_cpu)
        turn = max((turn_of.get(x, 0) for x in _varying(step.inputs)), default=0)
        turn += turn % 2 != on_gpu
        turns.setdefault(turn, []).append((step, is_folded))
        turn_of.update(dict.fromkeys(step.outputs, turn))

    stages, wanted = [], (set(block.outputs), set[Tensor]())  # by the CPU, and by the GPU
    for turn in sorted(turns, reverse=True):
        steps = [step for step, _ in turns[turn]]
        made = [x for step in steps for x in step.outputs]
        inputs = [
            x
            for x in dict.fromkeys(x for step in steps for x in _varying(step.inputs))
            if turn_of.get(x) != turn
        ]
        for_host, for_gpu = (frozenset(some.intersection(made)) for some in wanted)
        outputs = [x for x in made if x in for_host or x in for_gpu]
        folded = frozenset(place for place, (_, is_folded) in enumerate(turns[turn]) if is_folded)
        stages.append(Stage(Block(inputs, steps, outputs), turn % 2 == 1, folded, for_host, for_gpu))
        wanted[turn % 2].update(inputs)
    return stages[::-1]
