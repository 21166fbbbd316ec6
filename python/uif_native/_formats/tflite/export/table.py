"""The table of the functions that write one node each, and the two ways in which most of them do it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...._graph.graph import Graph, Node, Value
from ...._graph.registry import Function
from ...._graph.sizes import Size
from ...._spec.types import Shape
from ..schema import CLAMPS, FusedActivation
from .draft import Draft, Held, Levels
from .foresight import Foresight

Options = tuple[str, Mapping[str, Any]]
_FINEST_CLAMPED_SCALE = 1e-8


def within_reach(code: int, scale: float) -> int:
    """LiteRT refuses a limit whose level overflows. No result comes near such a one, so it is left out."""
    if scale > _FINEST_CLAMPED_SCALE or code not in (FusedActivation.RELU6, FusedActivation.RELU_N1_TO_1):
        return code
    return FusedActivation.RELU if code == FusedActivation.RELU6 else FusedActivation.NONE


class Writing(Draft):
    """A draft, with what is known of the whole graph."""

    def __init__(self, graph: Graph, batch: Size) -> None:
        super().__init__(batch)
        self.ahead = Foresight(graph)
        self.rounded_again = 0  # How many layers' weights had to be made symmetric.
        self.widened = 0  # How many layers' quantized weights had to be written as floats.

    def target(self, node: Node, operands: Sequence[Value]) -> Levels | None:
        """The levels of its result, if it can work in 8 bits."""
        return self.ahead.target(node.outputs[0]) if self.is_quantized(operands) else None

    def fused(
        self,
        name: str,
        inputs: Sequence[int],
        node: Node,
        order: Shape,
        levels: Levels | None,
        options: Options,
    ) -> Held:
        """An operator that can apply the activation after it."""
        result = node.outputs[0]
        code = self.ahead.activation(result) if result.dtype.kind == "f" else FusedActivation.NONE
        stated = within_reach(code, levels.scale) if levels else code
        fields = {**options[1], "fused_activation_function": stated}
        held = self.write(name, inputs, result, order, levels, (options[0], fields))
        low, high = CLAMPS.get(code, held.bounds)
        return held._replace(bounds=(max(low, held.bounds[0]), min(high, held.bounds[1])))

    def moved(
        self,
        name: str,
        node: Node,
        order: Shape,
        *inputs: int,
        options: Options = ("", {}),
        to: Shape | None = None,
    ) -> Held:
        """An operator whose result has the levels of its first input. `to` is its order, if another."""
        x = self.ordered(node.operand(0), order)
        return self.write(
            name, [x.tensor, *inputs], node.outputs[0], order if to is None else to, x.levels, options
        )


WRITERS: dict[str, Callable[[Writing, Node], Held]] = {}


def writer(*ops: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        WRITERS.update(dict.fromkeys(ops, function))
        return function

    return register
