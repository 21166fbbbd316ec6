"""Binds a block of steps into one native program."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import program as native
from ..._spec.layer import Epilogue
from ..._spec.steps import Block, Launch, Step, Tensor
from ..._spec.types import INT64, Array, DType, Shape
from .placement import concatenated, leaving

_ANY_STRIDES = ("layer", "chain")  # Their bits do not depend on how their operands lie.


@functools.cache
def memory_size() -> int:
    """The machine's, or less under `ulimit -v`."""
    try:
        import resource

        size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (ImportError, ValueError, OSError):
        return 1 << 40
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(size, cap) if cap > 0 else size


def check_size(shape: Sequence[int], dtype: DType) -> None:
    """Refuses an array that could never be filled, before the operating system promises it."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {tuple(shape)} has a negative size")
    if (needed := math.prod(shape) * dtype.itemsize) > memory_size():
        raise ValueError(
            f"an array of shape {tuple(shape)} needs {min(needed, 10**300) / 1e9:.3g} GB, "
            f"and the process may use {memory_size() / 1e9:.3g} GB"
        )


def can_run(step: Step) -> bool:
    """Some of what the array interface asks of a layer or a product, only its own calls do."""
    if step.kind == "layer":
        epilogue = step.parameters["epilogue"]
        return epilogue.alpha == epilogue.beta == 1 and not step.parameters.get("channels_last")
    if step.kind == "matmul" and step.parameters:
        a, b, epilogue = (step.parameters[name] for name in ("a", "b", "epilogue"))
        is_bare = epilogue.bias is None and epilogue[2:] == Epilogue(epilogue.result)[2:]
        return is_bare and not (
            a.quantized or b.quantized or epilogue.result.quantized or any(step.inputs[2:3])
        )
    return step.kind in native.KINDS


class _Writer:
    """Gives each tensor a slot, and says when that is free again."""

    def __init__(self) -> None:
        self.titles: list[tuple[str, str]] = []  # of each step: its name and its operator
        self._slots: dict[object, int] = {}
        self._constants: dict[Tensor, Array] = {}

    def bind(self, block: Block) -> Any:
        ordered = {x for step in block.steps if step.kind not in _ANY_STRIDES for x in step.inputs}
        feeds = [
            {
                "dtype": x.dtype,
                "shape": x.shape and [size if isinstance(size, int) else -1 for size in x.shape],
                "any_strides": x not in ordered,
                "sequence": x.container.endswith("sequence"),
                "optional": x.container.startswith("optional"),
            }
            for x in block.inputs
        ]
        described = self._block(block, set(block.outputs))
        sizes = {"slots": len(self._slots), "memory_limit": memory_size()}
        return native.bind({"block": described, "feeds": feeds, **sizes})

    def _slot(self, key: object) -> int:
        return self._slots.setdefault(key, len(self._slots))

    def _operand(self, x: Tensor | None) -> Any:
        if x is None or x.constant is None:
            return x and self._slot(x)
        if x not in self._constants:
            array = x.constant
            self._constants[x] = array if array.flags.aligned else np.array(array)
        return self._constants[x]

    def _block(self, block: Block, results: set[Tensor]) -> dict[str, Any]:
        """`results` are those of its outputs that leave the program."""
        leaves, places = leaving(block, results), concatenated(block)
        needed: set[object] = set(block.outputs)
        steps = []
        for step in reversed(block.steps):
            if not can_run(step):
                raise ValueError(f"a program has no step of the kind {step.kind!r} with such parameters")
            place = places.get(step.outputs[0])
            touched = [x for x in (*step.inputs, *step.outputs) if x is not None and x.constant is None]
            last = [
                x for x in dict.fromkeys([*touched, place.image] if place else touched) if x not in needed
            ]
            needed.update(last)
            parameters = step.parameters
            if step.kind in ("if", "loop", "chain"):
                parameters = {key: self._inner(step, value, leaves) for key, value in parameters.items()}
            self.titles.append((step.name, step.operator))
            steps.append(
                {
                    "kind": step.kind,
                    "inputs": [self._operand(x) for x in step.inputs],
                    "outputs": [self._slot(x) for x in step.outputs],
                    "freed": [self._slot(x) for x in last],
                    "parameters": parameters,
                    "leaves": step.outputs[0] in leaves,
                    "placement": place and [self._slot(place.image), *place[1:]],
                    "number": len(self.titles) - 1,
                    "label": f"{step.operator.partition('+')[0]} node {step.name!r}",
                }
            )
        return {
            "inputs": [self._slot(x) for x in block.inputs],
            "steps": steps[::-1],
            "outputs": [self._operand(x) for x in block.outputs],
        }

    def _inner(self, step: Step, parameter: Any, leaves: set[Tensor]) -> Any:
        if not isinstance(parameter, Block):
            return parameter
        if step.kind == "loop":
            return self._block(parameter, set())
        pairs = zip(parameter.outputs, step.outputs, strict=True)
        return self._block(parameter, {inner for inner, outer in pairs if outer in leaves})


class NativeProgram:
    def __init__(self, block: Block) -> None:
        writer = _Writer()
        self._native, self._titles = writer.bind(block), writer.titles
        self.try_run = functools.partial(native.run, self._native)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self.try_run(tuple(inputs), None)
        if outputs is None:
            raise ValueError(
                "the inputs must be aligned arrays, of the types and sizes that the block states"
            )
        return outputs

    def check(self, inputs: tuple[Array, ...], *, sizes_too: bool) -> None:
        native.trace(self._native, inputs, "rehearse" if sizes_too else "rehearse for types")

    def trace(self, inputs: tuple[Array, ...], *, rehearse: bool) -> list[Launch]:
        rows = native.trace(self._native, inputs, "rehearse") if rehearse else None
        if rows is None:
            rows = native.trace(self._native, inputs, "run") or []
        return self._launches(rows)

    def try_traced_run(
        self, launches: list[Launch], inputs: tuple[Any, ...], wanted: tuple[int, ...] | None
    ) -> list[Array] | None:
        outputs, rows = native.run_traced(self._native, inputs, wanted)
        launches += self._launches(rows)
        return outputs

    def _launches(self, rows: Sequence[tuple[int, str, float, float, bool]]) -> list[Launch]:
        return [Launch._make((step, *self._titles[step], *facts, "cpu")) for step, *facts in rows]


def evaluate(step: Step) -> list[Array]:
    """Runs a step whose inputs are all constants. A result may be a read-only view of one of them."""
    return native.evaluate(_Writer().bind(Block((), [step], step.outputs)))


def stand_in(shape: Shape, dtype: DType) -> Array:
    """Zeros that take no memory."""
    return np.ndarray(shape, dtype, bytes(8), strides=(0,) * len(shape))


def measure(step: Step) -> list[Shape]:
    """The shapes of its results, if each input is a constant or has fixed sizes. A misfit raises."""
    feeds = [x for x in step.inputs if x is not None and x.constant is None]
    sizes = [Step("shape", [x], [Tensor(INT64, None)], {"start": 0}) for x in step.outputs]
    bound = _Writer().bind(Block(feeds, [step, *sizes], [each.outputs[0] for each in sizes]))
    shapes = native.rehearse(bound, tuple(stand_in(x.shape or (), x.dtype) for x in feeds))
    return [tuple(shape.tolist()) for shape in shapes]
