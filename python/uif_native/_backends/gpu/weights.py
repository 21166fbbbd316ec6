"""A layer's constants on a GPU."""

from collections.abc import Sequence

import numpy as np

from ..._spec.encoding import Encoding, dequantize
from ..._spec.layer import Layer
from ..._spec.types import Array, DType
from . import elementwise, launch
from .array import DeviceArray, check_type
from .device import Gpu
from .transfer import AnyArray, place, real_values, upload


def _relaid(values: DeviceArray, order: Sequence[int]) -> DeviceArray:
    copy = DeviceArray._empty(values._gpu, values.shape, values.dtype, order, values._gpu.BLOCK)
    elementwise.copy(values, copy)
    return copy


def readable(filters: DeviceArray, column_axis: int, first_summed: int) -> tuple[DeviceArray, int]:
    """The right-hand factor as the kernels can read it, and its step along the axes from `first_summed` on.

    Packed weights need no copy for that, unless only some of their taps are wanted.
    """
    gpu, axes = filters._gpu, launch.axes_of(filters.shape, filters._steps)
    summed, order = launch.merge(axes[first_summed:]), list(range(filters.ndim))
    if gpu.BLOCK == 1:
        is_matrix = first_summed == filters.ndim - 1
        fits = is_matrix or all(axis.steps == (1,) for axis in summed)
    else:
        columns = axes.pop(column_axis)
        order.append(order.pop(column_axis))
        # A subgroup reads 16-bit elements only from an even place.
        starts = [filters._offset // 2, *(axis.steps[0] for axis in axes if axis.size > 1)]
        is_aligned = filters.dtype.itemsize != 2 or not any(start % 2 for start in starts)
        fits = (columns.size == 1 or columns.steps == (1,)) and is_aligned
    if len(summed) > 1 or not fits:
        filters = _relaid(filters, order)
        summed = launch.merge(launch.axes_of(filters.shape, filters._steps)[first_summed:])
    return filters, summed[-1].steps[0] if summed else 0


class Vectors:
    """Biases, scales and zero points. Each is sent once, since a copy to the GPU waits for it."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # Keeping the host's array keeps its id from being used again.
        self._sent: dict[tuple[int, DType, int], tuple[Array, DeviceArray]] = {}

    def resident(self, values: Array, dtype: DType, channels: int) -> DeviceArray:
        """One value for each channel. A transposed layer's groups may share their scales and zero points."""
        key = id(values), dtype, channels
        if key not in self._sent:
            self._sent.setdefault(key, (values, upload(self._gpu, np.resize(values, channels), dtype)))
        return self._sent[key][1]


class Weights:
    """What the back end packs. The weights of a single-use layer stay where they are until it runs."""

    def __init__(self, gpu: Gpu, layer: Layer) -> None:
        if layer.algorithm not in ("auto", "direct"):
            raise ValueError(f'algorithm="{layer.algorithm}" is for the CPU: use "auto" on {gpu.name}')
        self.gpu, self.encoding, self.vectors = gpu, layer.encoding, Vectors(gpu)
        self.may_round = layer.may_round
        self._geometry, self._single_use = layer.geometry, layer.single_use
        # Packed weights do not keep a call's result on the GPU, as the caller's own device array does.
        self.is_callers_buffer = layer.single_use and isinstance(layer.weights, DeviceArray)
        self.stored = self._packed(layer.weights)
        self._real = None if layer.encoding.quantized else self.stored

    def _packed(self, values: AnyArray) -> AnyArray:
        """A copy whose filters, if the device reads them in blocks, or else whose channels are innermost."""
        if self._single_use:
            return values
        check_type(values.dtype)
        kernel, block = range(2, values.ndim), self.gpu.BLOCK
        order = (
            (0, *kernel, 1)
            if block == 1
            else (*kernel, 0, 1)
            if self._geometry.transposed
            else (*kernel, 1, 0)
        )
        if isinstance(values, DeviceArray):
            return _relaid(place(self.gpu, values, values.dtype), order)
        ordered = values.transpose(order)
        length = ordered.shape[-1]
        if length % block:
            ordered = np.pad(ordered, [(0, 0)] * (values.ndim - 1) + [(0, -length % block)])
        packed = upload(self.gpu, ordered, values.dtype)[..., :length]
        return packed.transpose([order.index(axis) for axis in range(values.ndim)])

    def on_host(self) -> Array:
        return self.stored.numpy() if isinstance(self.stored, DeviceArray) else self.stored

    def real(self) -> AnyArray:
        """The numbers that they stand for. Quantized weights are converted when that is first asked."""
        if self._real is None:
            by_channel = self.encoding.axis is not None
            self._real = self._packed(
                self._by_channel() if by_channel else real_values(self.stored, self.encoding)
            )
        return self._real

    def _by_channel(self) -> Array:
        values, geometry = self.on_host(), self._geometry
        first, *others = values.shape
        # As (group, filter, channel, *kernel), whose first two axes together are the output channels.
        filter_axis = 1 + geometry.transposed
        grouped = values.reshape(geometry.groups, first // geometry.groups, *others).swapaxes(1, filter_axis)
        encoding = Encoding(values.dtype, *self.encoding.by_channel(geometry.out_channels), axis=0)
        real = dequantize(grouped.reshape(geometry.out_channels, *grouped.shape[2:]), encoding)
        return real.reshape(grouped.shape).swapaxes(1, filter_axis).reshape(values.shape)
