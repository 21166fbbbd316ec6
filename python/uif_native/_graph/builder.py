"""What an operator is given to allocate tensors and to record the calls that fill them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from uif_native._core import tensor as kernels

from .ir import Array, Node
from .tensor import Shape, Tensor, channels_last_order

Call = Callable[[], object]
OutputKey = tuple[Node, int]  # The nth placeable tensor that a node asks for.


class Part(NamedTuple):
    """A row of a profile."""

    name: str
    title: str
    flops: int
    algorithm: Callable[[], str]


@dataclass(frozen=True)
class Step:
    """`bind(*arguments)`, with arrays in place of the tensors, gives the call that does the work."""

    node: Node
    bind: Callable[..., Call]
    arguments: tuple[Any, ...]
    out: Tensor | None = None
    may_overwrite: tuple[Tensor, ...] = ()  # Operands that `out` may replace, if nothing reads them later.
    title: str = ""  # What a profile calls the step, where that is not the node's operator.
    flops: int = 0
    algorithm: Callable[[], str] = str
    parts: tuple[Part, ...] = ()  # The layers of a step that runs several. Its call returns their times.

    def rows(self) -> tuple[Part, ...]:
        return self.parts or (Part(self.node.name, self.title or self.node.op, self.flops, self.algorithm),)

    def bound(self, array_of: Callable[[Tensor], Array]) -> Call:
        return self.bind(*(array_of(item) if isinstance(item, Tensor) else item for item in self.arguments))


@dataclass(frozen=True)
class Placement:
    """A tensor belongs at `channel` of a concatenation's result, so that it need not be copied there."""

    part: Tensor
    whole: Tensor
    whole_key: OutputKey
    channel: int


class Builder:
    """Records steps. An `eager` one runs each at once, on real memory, which is how constants are folded."""

    def __init__(
        self, node: Node, *, eager: bool = False, placements: dict[OutputKey, Placement] | None = None
    ) -> None:
        self.node = node
        self.steps: list[Step] = []
        self.wanted_placements: dict[OutputKey, Placement] = {}
        self._eager = eager
        self._placements = placements or {}
        self._outputs: dict[OutputKey, Tensor] = {}
        self._keys: dict[Tensor, OutputKey] = {}
        self._output_count = 0

    def start(self, node: Node) -> None:
        self.node, self._output_count = node, 0

    def empty(self, shape: Sequence[int], dtype: npt.DTypeLike, order: Sequence[int] | None = None) -> Tensor:
        tensor = Tensor.dense(shape, dtype, order)
        if self._eager:
            tensor.storage.data = np.empty(tensor.storage.nbytes, np.uint8)
        return tensor

    def output(self, shape: Shape, dtype: npt.DTypeLike, order: Shape | None = None) -> Tensor:
        """As `empty`, channels-last by default, for a kernel that can write a slice of a wider tensor."""
        if len(shape) < 3 or order not in (None, channels_last_order(len(shape))):
            return self.empty(shape, dtype, order)
        key = (self.node, self._output_count)
        self._output_count += 1
        tensor = self._placed(key, shape, np.dtype(dtype))
        self._keys[tensor] = key
        return tensor

    def want_inside(self, part: Tensor, whole: Tensor, channel: int) -> None:
        """Notes, for a second round of planning, that `part` is best computed within `whole`."""
        if part in self._keys and whole in self._keys:
            self.wanted_placements[self._keys[part]] = Placement(part, whole, self._keys[whole], channel)

    def _placed(self, key: OutputKey, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        known = self._outputs.get(key)
        if known is not None and (known.shape, known.dtype) == (shape, dtype):
            return known
        place = self._placements.get(key)
        if place is not None and (place.part.shape, place.part.dtype) == (shape, dtype):
            whole = self._placed(place.whole_key, place.whole.shape, dtype)
            self._outputs[key] = whole.sliced(1, place.channel, place.channel + shape[1])
        else:
            self._outputs[key] = self.empty(shape, dtype, channels_last_order(len(shape)))
        return self._outputs[key]

    def emit(self, bind: Callable[..., Call], *arguments: Any, **details: Any) -> None:
        """Records a native call; `details` are the optional fields of `Step`."""
        step = Step(self.node, bind, arguments, **details)
        if self._eager:
            step.bound(lambda tensor: tensor.value)()
        else:
            self.steps.append(step)

    def glue(self, function: Callable[..., Any], inputs: Sequence[Tensor | None], out: Tensor) -> Tensor:
        """Records `out[...] = function(*inputs)` on NumPy arrays, for work too rare to have a kernel."""

        def bind(result: Array, *arrays: Array | None) -> Call:
            def call() -> None:
                with np.errstate(all="ignore"):
                    np.copyto(result, function(*arrays), casting="unsafe")

            return call

        self.emit(bind, out, *inputs, algorithm=lambda: "numpy")
        return out

    def copy(self, source: Tensor, out: Tensor) -> Tensor:
        if source.dtype != out.dtype:
            raise TypeError(f"expected {out.dtype} throughout, but got {source.dtype}")
        if out.size:
            self.emit(kernels.copy, source.broadcast(out.shape), out, algorithm=lambda: "copy")
        return out

    def contiguous(self, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """`x` in C order and in `shape`, copied only if need be."""
        dense = x if x.is_contiguous else self.copy(x, self.empty(x.shape, x.dtype))
        return self.reshape(dense, x.shape if shape is None else shape)

    def channels_last(self, x: Tensor) -> Tensor:
        """The (N, *spatial, C) view of `x`, which is copied only if it has another layout."""
        if not 3 <= x.rank <= 5:
            raise ValueError(f"expected a batch, channels and 1 to 3 spatial axes, not the shape {x.shape}")
        if not x.is_channels_last:
            x = self.copy(x, self.empty(x.shape, x.dtype, channels_last_order(x.rank)))
        return x.channels_last()

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """A view where there is one. A copy of an image is made channels-last where it can be."""
        view = x.reshaped(shape)
        if view is not None:
            return view
        out = self.empty(shape, x.dtype, channels_last_order(len(shape)) if len(shape) > 3 else None)
        target = out.reshaped(x.shape)
        if target is None:
            return self.contiguous(x, shape)
        self.copy(x, target)
        return out
