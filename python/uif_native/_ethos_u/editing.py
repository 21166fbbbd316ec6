"""Replaces operators in a TFLite file's first subgraph. Every size in it is fixed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._formats.tflite.constants import array_of
from .._formats.tflite.parsing import called_by
from .._formats.tflite.schema import CUSTOM, File, Operation, Quantization, Subgraph, Tensor
from .._spec.types import FLOAT32, INT32, Array, Shape

_MARK = ";npu"  # In a new tensor's name, it follows that of the tensor which it helps to compute.
Options = tuple[str, Mapping[str, Any]]


class Levels(NamedTuple):
    """What a tensor's integers stand for."""

    scale: float
    zero_point: int
    type: str = "int8"

    @property
    def quantization(self) -> Quantization:
        return Quantization(np.array([self.scale], FLOAT32), np.array([self.zero_point]))

    @property
    def ends(self) -> Array:
        limits = np.iinfo(self.type)
        return self.real(np.array([limits.min, limits.max]))

    def rounded(self, values: Array) -> Array:
        limits, steps = np.iinfo(self.type), np.rint(values.astype(float) / self.scale)
        return np.array(np.clip(steps + self.zero_point, limits.min, limits.max), self.type)

    def real(self, integers: Array) -> Array:
        return np.asarray((integers.astype(float) - self.zero_point) * self.scale, FLOAT32)


def levels_of(tensor: Tensor) -> Levels | None:
    pair = tensor.scale_and_zero_point if tensor.is_quantized and tensor.type != "int4" else None
    return Levels(*pair, tensor.type) if pair else None


def origin_of(name: str) -> str:
    return name.partition(_MARK)[0]


def readers_in(subgraph: Subgraph) -> dict[int, list[Operation | None]]:
    """None stands for the outside, which reads the outputs."""
    readers: dict[int, list[Operation | None]] = defaultdict(list, {x: [None] for x in subgraph.outputs})
    for operation in subgraph.operations:
        for x in operation.inputs:
            readers[x].append(operation)
    return readers


class Editor:
    """The subgraph that is being made. Tensors are their indices, and the old ones keep theirs."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.tensors, self.operations = list(subgraph.tensors), list[Operation]()
        self.producers: dict[int, Operation] = {}
        self.name = ""  # Of the tensor that is being replaced.
        self._names = {x.name for x in subgraph.tensors}

    def shape(self, x: int) -> Shape:
        return self.tensors[x].shape

    def levels(self, x: int) -> Levels | None:
        return levels_of(self.tensors[x])

    def stored(self, x: int) -> Array | None:
        return None if x < 0 or self.tensors[x].data is None else array_of(self.tensors[x])

    def _tensor(self, kind: str, sizes: Sequence[int], quantization: Quantization | None) -> int:
        name, shape = f"{self.name}{_MARK}{len(self.tensors)}", tuple(map(int, sizes))
        while name in self._names:
            name += "'"
        self._names.add(name)
        self.tensors.append(Tensor(name, kind, shape, shape, None, quantization))
        return len(self.tensors) - 1

    def constant(self, array: Array, quantization: Quantization | None = None) -> int:
        index = self._tensor(array.dtype.name, array.shape, quantization)
        self.tensors[index] = self.tensors[index]._replace(data=np.ravel(array).view(np.uint8))
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, INT32))

    def append(self, operation: Operation) -> None:
        self.operations.append(operation)
        self.producers.update(dict.fromkeys(operation.outputs, operation))

    def add(
        self,
        name: str,
        inputs: Sequence[int],
        shape: Sequence[int],
        like: int | Levels,
        options: Options = ("", {}),
    ) -> int:
        """An operator whose result has those levels, or the type and the levels of that tensor."""
        model = like if isinstance(like, Levels) else self.tensors[like]
        result = self._tensor(model.type, shape, model.quantization)
        self.append(Operation(name, tuple(inputs), (result,), options[1], options[0]))
        return result

    def again(
        self,
        operation: Operation,
        inputs: Sequence[int],
        shape: Sequence[int],
        like: int | Levels,
        **changes: Any,
    ) -> int:
        """The same operator on other inputs, with some of its options changed."""
        options = operation.options_table, {**operation.options, **changes}
        return self.add(operation.name, inputs, shape, like, options)

    def requantize(self, x: int, levels: Levels) -> int:
        return x if self.levels(x) == levels else self.add("QUANTIZE", [x], self.shape(x), levels)

    def copy(self, x: int) -> int:
        return self.add("RESHAPE", [x, self.integers(self.shape(x) or [1])], self.shape(x) or [1], x)

    def reshape(self, x: int, shape: Sequence[int]) -> int:
        return (
            x if self.shape(x) == tuple(shape) else self.add("RESHAPE", [x, self.integers(shape)], shape, x)
        )

    def transpose(self, x: int, order: Sequence[int]) -> int:
        sizes = self.shape(x)
        shape, moved = [sizes[axis] for axis in order], [axis for axis in order if sizes[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.add("TRANSPOSE", [x, self.integers(order)], shape, x)

    def slice(self, x: int, cells: Mapping[int, range]) -> int:
        """`cells` are those to keep, by axis, in rising order."""
        kept = [cells.get(axis, range(size)) for axis, size in enumerate(self.shape(x))]
        if (shape := tuple(map(len, kept))) == self.shape(x):
            return x
        bounds = zip(*((each.start, each[-1] + 1, each.step) for each in kept), strict=True)
        return self.add(
            "STRIDED_SLICE", [x, *map(self.integers, bounds)], shape, x, ("StridedSliceOptions", {})
        )

    def join(self, parts: Sequence[int], axis: int) -> int:
        if len(parts) == 1:
            return parts[0]
        shape = list(self.shape(parts[0]))
        shape[axis] = sum(self.shape(x)[axis] for x in parts)
        return self.add("CONCATENATION", parts, shape, parts[0], ("ConcatenationOptions", {"axis": axis}))

    def pad(self, x: int, borders: Sequence[tuple[int, int]], fill: int | None = None) -> int:
        """An image's height and width. Without a `fill`, PAD uses the zero point, which stands for 0."""
        widths, tensor = np.array([(0, 0), *borders, (0, 0)]), self.tensors[x]
        if not widths.any():
            return x
        fills = [] if fill is None else [self.constant(np.array(fill, tensor.dtype), tensor.quantization)]
        shape = (widths.sum(1) + tensor.shape).tolist()
        return self.add("PADV2" if fills else "PAD", [x, self.integers(widths), *fills], shape, x)


# Gives the tensor that stands for the operator's only result, or None to keep the operator.
Rule = Callable[[Editor, Operation], "int | None"]


def rewritten(file: File, rule: Rule, inputs: Mapping[int, int] = {}) -> File:
    """`inputs` are tensors that take the place of some of the subgraph's inputs."""
    old = file.subgraphs[0]
    editor, new = Editor(old), dict[int, int]()
    for each in old.operations:
        operation, result = each._replace(inputs=tuple(new.get(x, x) for x in each.inputs)), None
        if len(operation.outputs) == 1:
            editor.name = old.tensors[operation.outputs[0]].name
            result = rule(editor, operation)
        if result is None:
            editor.append(operation)
        else:
            new[operation.outputs[0]] = result
    ports = {x: inputs.get(x, x) for x in old.inputs}
    for x in old.outputs:
        if x not in ports:
            editor.name, result = old.tensors[x].name, new.get(x, x)
            is_taken = result != x and (
                result in (*ports.values(), *old.outputs) or result not in editor.producers
            )
            ports[x] = editor.copy(result) if is_taken else result  # Each port needs its own name.
    for x, result in ports.items():
        editor.tensors[result] = editor.tensors[result]._replace(name=old.tensors[x].name)
    return _without_leftovers(file, editor, ports)


def _has_effects(operation: Operation) -> bool:
    return not operation.outputs or operation.name.startswith(CUSTOM) or bool(called_by(operation))


def _without_leftovers(file: File, editor: Editor, ports: Mapping[int, int]) -> File:
    needed, kept = set(ports.values()), list[Operation]()
    for operation in reversed(editor.operations):
        if _has_effects(operation) or not needed.isdisjoint(operation.outputs):
            kept.append(operation)
            needed.update(operation.inputs, operation.outputs, operation.intermediates)
    places = {x: place for place, x in enumerate(sorted(needed - {-1}))}

    def moved(indices: Sequence[int]) -> Shape:
        return tuple(places.get(x, -1) for x in indices)

    def named(tensors: Mapping[str, int]) -> dict[str, int]:
        return {name: places[ports[x]] for name, x in tensors.items()}

    old, *others = file.subgraphs
    subgraph = Subgraph(
        [editor.tensors[x] for x in places],
        moved([ports[x] for x in old.inputs]),
        moved([ports[x] for x in old.outputs]),
        [
            x._replace(inputs=moved(x.inputs), outputs=moved(x.outputs), intermediates=moved(x.intermediates))
            for x in reversed(kept)
        ],
    )
    signatures = {
        key: x if x.subgraph else x._replace(inputs=named(x.inputs), outputs=named(x.outputs))
        for key, x in file.signatures.items()
    }
    return File([subgraph, *others], signatures)
