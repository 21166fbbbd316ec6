"""Chooses each tensor's position: the one that errs least, within what the device's shifters allow.

The limits are those to which AMD's quantizer, Quark, holds a model. docs/vitis.md lists them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ...._graph.graph import Node
from ...._spec.types import FLOAT32, FLOAT64, Array
from ..rounding import Grid
from .region import ALIGNED, Unit, is_hard_sigmoid

POSITIONS = np.arange(-56, 57)  # The product of two scales is still a normal float32.
MOST_BIAS_SHIFT = 15
_OF_ZEROS = 7  # Any would hold them, and this one is unlikely to constrain its neighbours.
_MOST_ROUNDS = 64
_Limit = tuple[Hashable, int]  # A tensor, and the highest position that it may have.


def grid_at(position: int) -> Grid:
    return Grid(np.array(2.0**-position, FLOAT32), np.zeros((), np.int8))


def integers_at(array: Array, position: int) -> Array:
    return np.asarray(np.rint(array * 2.0**position).clip(-128, 127), np.int8)


def stored_errors(array: Array) -> Array:
    """The mean square at each of `POSITIONS`. Only those near its size are worked out."""
    largest = float(np.abs(array).max(initial=0))
    if not largest:
        return np.zeros(len(POSITIONS))
    fitting = int(np.clip(np.floor(np.log2(127.5 / largest)), POSITIONS[0], POSITIONS[-1]))
    errors: Array = np.where(fitting < POSITIONS, np.inf, 0.0)
    for position in range(fitting, min(fitting + 2, POSITIONS[-1] + 1)):
        gaps = array - integers_at(array, position) * np.float32(2.0**-position)
        errors[position - POSITIONS[0]] = np.square(gaps, dtype=FLOAT64).mean()
    coarser = fitting > POSITIONS
    errors[coarser] = errors[fitting - POSITIONS[0]] + 4.0 ** -POSITIONS[coarser] / 12
    return errors


def best_position(errors: Array) -> int:
    return int(POSITIONS[errors.argmin()]) if errors.any() else _OF_ZEROS


class Classes:
    """Things that have been joined, directly or through others, have one leader."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def leader(self, item: Hashable) -> Hashable:
        while item in self._parents:
            item = self._parents[item]
        return item

    def join(self, items: Iterable[Hashable]) -> None:
        first, *others = dict.fromkeys(map(self.leader, items))
        self._parents.update(dict.fromkeys(others, first))


class Positions:
    """Indexed by a value, or for a layer's own arrays by (its node, "weights") and (its node, "bias").

    A limit is always met by a lower position, which rounds more coarsely but clips nothing.

    Attributes:
        misfits: The nodes whose limits could not be met so.
    """

    def __init__(self, units: Sequence[Unit], errors: Mapping[Hashable, Array]) -> None:
        self._classes = Classes()
        for unit in units:
            if unit.node.op in ALIGNED:
                shared = unit.operands if unit.node.op == "Concat" else unit.operands[:1]
                self._classes.join([*shared, *unit.results])
        totals: dict[Hashable, Array] = {}
        for tensor, each in errors.items():
            leader = self._classes.leader(tensor)
            totals[leader] = totals.get(leader, 0) + each
        self._chosen = {leader: best_position(total) for leader, total in totals.items()}
        for _ in range(_MOST_ROUNDS):
            self.misfits: list[Node] = [unit.node for unit in units if self._lower(unit)]
            if not self.misfits:
                self.misfits = [unit.node for unit in units if self._is_out_of_range(unit)]
                break

    def __getitem__(self, tensor: Hashable) -> int:
        return self._chosen[self._classes.leader(tensor)]

    def _lower(self, unit: Unit) -> bool:
        """Says whether a limit was broken."""
        for tensor, most in self._limits(unit):
            if self[tensor] > most:
                self._chosen[self._classes.leader(tensor)] = max(most, int(POSITIONS[0]))
                return True
        return False

    def _limits(self, unit: Unit) -> Iterator[_Limit]:
        node, x, result = unit.node, unit.operands[0], unit.results[0]
        if (weights := (node, "weights")) in self._chosen:
            yield weights, 16 + self[result] - self[x]
            if (bias := (node, "bias")) in self._chosen:
                yield weights, MOST_BIAS_SHIFT + self[bias] - self[x]
            yield result, self[weights] + self[x]
        elif node.op in ("Add", "Sub"):
            coarser, finer = sorted(unit.operands[:2], key=self.__getitem__)
            yield finer, self[coarser] + 7
            yield result, self[coarser] + 7
            yield coarser, self[result] + 25
        elif node.op == "Mul":
            coarser, finer = sorted(unit.operands, key=self.__getitem__)
            is_gated = any(is_hard_sigmoid(each.producer) for each in unit.operands)
            yield result, self[coarser] + self[finer]
            yield finer, self[result] + (15 if is_gated else 32) - self[coarser]
        elif is_hard_sigmoid(node):
            yield result, 14 + self[x]

    def _is_out_of_range(self, unit: Unit) -> bool:
        """Moving a hard sigmoid's tensors into its range would clip them, or round them away."""
        fits = 0 <= self[unit.operands[0]] <= 15 and self[unit.results[0]] >= 7
        return is_hard_sigmoid(unit.node) and not fits
