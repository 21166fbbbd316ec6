"""A layer's constants on a GPU."""

import numpy as np

from ..._spec.encoding import Encoding, dequantize
from ..._spec.layer import Layer
from ..._spec.types import Array, DType
from .array import DeviceArray
from .gpu import Gpu
from .transfer import AnyArray, place, real_values, upload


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
        self._geometry, self._single_use = layer.geometry, layer.single_use
        # Packed weights do not keep a call's result on the GPU, as the caller's own device array does.
        self.is_callers_buffer = layer.single_use and isinstance(layer.weights, DeviceArray)
        self.stored = self._packed(layer.weights)
        self._real = None if layer.encoding.quantized else self.stored

    def _packed(self, values: AnyArray) -> AnyArray:
        """A copy whose second axis is innermost, as the kernels read it."""
        if self._single_use:
            return values
        order = (0, *range(2, values.ndim), 1)
        if isinstance(values, DeviceArray):
            packed = place(self.gpu, values, values.dtype).transpose(order)._copy()
        else:
            packed = upload(self.gpu, values.transpose(order), values.dtype)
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
