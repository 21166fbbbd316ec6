"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import dlpack
from ..protocol import DeviceBuffer
from . import elementwise
from .arguments import ARRAY_TYPES
from .device import Gpu, Memory, Pointer


def check_type(dtype: np.dtype[Any]) -> None:
    if dtype.name not in ARRAY_TYPES:
        raise TypeError(
            f"{dtype} is not supported on a GPU, which takes {', '.join(ARRAY_TYPES)}; "
            'convert with .astype("float32"), or use device="cpu"'
        )


def dense_steps(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of a contiguous array. NumPy gives no buffer of a type that it does not know, as bfloat16."""
    return array.reshape(-1).view(np.uint8)


class DeviceArray(DeviceBuffer):
    """An array on a GPU, from `to_device` or from an operation that was given one.

    It has no arithmetic of its own. `numpy()` copies it back, and other libraries share it through DLPack.
    """

    __module__ = "uif_native"
    __slots__ = ("_dtype", "_gpu", "_memory", "_offset", "_read_only", "_shape", "_steps")
    _gpu: Gpu
    _memory: Memory
    _offset: int  # into the memory, in bytes
    _dtype: np.dtype[Any]
    _shape: tuple[int, ...]
    _steps: tuple[int, ...]  # strides, in elements
    _read_only: bool

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a DeviceArray comes from uif_native.to_device(x)")

    @classmethod
    def _over(
        cls,
        gpu: Gpu,
        memory: Memory,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        steps: Sequence[int],
        read_only: bool = False,
    ) -> DeviceArray:
        self = object.__new__(cls)
        self._gpu, self._memory, self._offset, self._dtype = gpu, memory, 0, dtype
        self._shape, self._steps, self._read_only = tuple(shape), tuple(steps), read_only
        return self

    @classmethod
    def _empty(
        cls,
        gpu: Gpu,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        order: Sequence[int] | None = None,
        block: int = 1,
    ) -> DeviceArray:
        """`order` lists the axes from the outermost in memory. The innermost is padded to whole blocks."""
        steps, count = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            steps[axis], count, block = count, count * -(-shape[axis] // block) * block, 1
        return cls._over(gpu, gpu.allocate(count * dtype.itemsize), dtype, shape, steps)

    def _view(self, shape: Sequence[int], steps: Sequence[int], offset: int = 0) -> DeviceArray:
        view = self._over(self._gpu, self._memory, self._dtype, shape, steps, self._read_only)
        view._offset = self._offset + (offset * self._dtype.itemsize if view.size else 0)
        return view

    def _pointer(self, offset: int) -> Pointer:
        """To the element so many steps past the first."""
        return Pointer(self._memory, self._offset + offset * self._dtype.itemsize)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return tuple(step * self._dtype.itemsize for step in self._steps)

    @property
    def device(self) -> str:
        """Its GPU's name, such as "hip:0"."""
        return self._gpu.name

    @property
    def T(self) -> DeviceArray:
        return self.transpose()

    def transpose(self, *axes: Any) -> DeviceArray:
        """A view with its axes reordered, as in NumPy."""
        order = _integers(axes) if axes else tuple(reversed(range(self.ndim)))
        if sorted(axis + self.ndim * (axis < 0) for axis in order) != list(range(self.ndim)):
            raise ValueError(f"axes {order} are not an order of the axes of shape {self._shape}")
        return self._view([self._shape[axis] for axis in order], [self._steps[axis] for axis in order])

    def reshape(self, *shape: Any) -> DeviceArray:
        """The same elements in another shape, as in NumPy: a view if they are contiguous, else a copy."""
        sizes = self._stand_in().reshape(_integers(shape)).shape
        return self._contiguous()._view(sizes, dense_steps(sizes))

    def __getitem__(self, index: Any) -> DeviceArray:
        """A view, by integers, slices, None and an ellipsis."""
        items = list(index) if isinstance(index, tuple) else [index]
        for item in items:
            if isinstance(item, bool) or not isinstance(
                item, int | np.integer | slice | type(None) | type(...)
            ):
                raise TypeError(
                    f"a DeviceArray takes integers and slices as indices, not {item!r}; use .numpy()"
                )
        if ... not in items:
            items.append(...)
        shape = self._stand_in()[tuple(items)].shape  # NumPy checks the bounds
        at = items.index(...)
        items[at : at + 1] = [slice(None)] * (self.ndim + 1 - sum(item is not None for item in items))

        steps, offset, axes = [], 0, zip(self._shape, self._steps, strict=True)
        for item in items:
            size, step = (1, 0) if item is None else next(axes)
            chosen = range(size)[slice(None) if item is None else item]
            if isinstance(chosen, range):
                steps.append(step * chosen.step if len(chosen) > 1 else step)
            offset += step * (chosen.start if isinstance(chosen, range) else chosen)
        return self._view(shape, steps, offset)

    def numpy(self) -> NDArray[Any]:
        """Waits for the GPU, and copies the array to a new NumPy array."""
        source, result = self._contiguous(), np.empty(self._shape, self._dtype)
        if result.size:
            self._gpu.read(as_bytes(result), source._pointer(0))
        return result

    def _stand_in(self) -> NDArray[Any]:
        return np.broadcast_to(np.False_, self._shape)

    def _broadcast(self, shape: Sequence[int]) -> DeviceArray:
        steps = [0 if size == 1 else step for size, step in zip(self._shape, self._steps, strict=True)]
        if tuple(shape) != self._shape:
            np.broadcast_to(self._stand_in(), shape)  # which raises if they do not fit
        return self._view(shape, [0] * (len(shape) - self.ndim) + steps)

    def _split(self, axis: int, parts: int) -> DeviceArray:
        """A view with one axis as two, the first of size `parts`."""
        shape, steps = list(self._shape), list(self._steps)
        shape[axis : axis + 1] = parts, shape[axis] // parts
        steps.insert(axis, shape[axis + 1] * steps[axis])
        return self._view(shape, steps)

    def _contiguous(self) -> DeviceArray:
        layout = zip(self._shape, self._steps, dense_steps(self._shape), strict=True)
        return self if all(size == 1 or step == dense for size, step, dense in layout) else self._copy()

    def _copy(self, dtype: np.dtype[Any] | None = None) -> DeviceArray:
        copy = self._empty(self._gpu, self._shape, self._dtype if dtype is None else dtype)
        elementwise.copy(self, copy)
        return copy

    def _distance(self, other: DeviceArray) -> int | None:
        """In bytes, from this array's first element to the other's. None if they cannot overlap."""
        between = self._gpu.distance(self._memory, other._memory)
        return None if between is None else between + other._offset - self._offset

    def _overlaps(self, other: DeviceArray) -> bool:
        def span(array: DeviceArray, start: int) -> tuple[int, int]:
            reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
            low = start + sum(reach for reach in reaches if reach < 0)
            return low, low + sum(map(abs, reaches)) + array.dtype.itemsize

        if (distance := self._distance(other)) is None:
            return False
        (low, high), (other_low, other_high) = span(self, 0), span(other, distance)
        return low < other_high and other_low < high

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._gpu.DLPACK_TYPE, self._gpu.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._gpu.check_process()
        versioned = max_version is not None and max_version[0] >= 1
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != dlpack.CPU or copy is False:
                raise BufferError(
                    f"an array on {self.device} cannot be shared with DLPack device {dl_device}"
                )
            return self.numpy().__dlpack__(stream=stream, max_version=max_version)
        if stream is not None and not (isinstance(stream, int) and (stream in (-1, 0) or 2 < stream < 2**64)):
            raise ValueError(f"stream={stream!r} is not a ROCm stream; use None, 0, -1 or a stream's address")

        # Negative strides are legal DLPack, but PyTorch cannot represent them.
        must_copy = any(step < 0 for step in self._steps) or (self._read_only and not versioned)
        if must_copy and copy is False:
            raise BufferError("this array is reversed or read-only, and can only be exported as a copy")
        array = self._copy() if copy or must_copy else self
        flags = dlpack.READ_ONLY * array._read_only + dlpack.COPIED * (array is not self)
        layout = dlpack.Layout(
            *dlpack.TYPES[self._dtype.name], array._shape, array._steps, flags if versioned else None
        )
        return self._gpu.export(array._pointer(0), layout, stream)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(
            f"this array is on {self.device}; copy it back with .numpy(), or pass device={self.device!r}"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"an array on {self.device} cannot be pickled; pickle its .numpy()")

    def __len__(self) -> int:
        return len(self._stand_in())

    # Python's own fallbacks would call an array of zeros true, and one without axes empty.
    def __bool__(self) -> NoReturn:
        raise TypeError(f"the values of an array on {self.device} cannot be tested; test its .numpy()")

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype}, device={self.device!r})"


def _integers(values: tuple[Any, ...]) -> tuple[int, ...]:
    """Takes both f(1, 2) and f((1, 2))."""
    if len(values) == 1 and isinstance(values[0], Sequence):
        values = tuple(values[0])
    return tuple(map(operator.index, values))
