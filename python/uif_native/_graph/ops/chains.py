"""Runs a depthwise layer together with its neighbours, such as the three layers of an inverted bottleneck.

The tensors between them are the network's widest. Whole, they would leave the cache only to be read back.
"""

from __future__ import annotations

import functools

import numpy as np

from uif_native._core import layers as native

from ..builder import Builder, Call, Part
from ..geometry import Convolution
from ..ir import Array, Node
from ..layer import Layer
from ..plan import apply, blame
from ..registry import operator
from ..tensor import Tensor

STRIP_BYTES = 0  # A thread's room for those tensors; 0 leaves it to the size of the cache.
_LARGEST_STRIP_BYTES = 8 << 20


def _has_room(layers: list[Layer], inputs: list[Tensor]) -> bool:
    """Whether the least strip is small enough. Otherwise every thread would hold much of the image."""
    least = 0
    for layer, x in zip(layers[1:], inputs[1:], strict=False):
        assert isinstance(layer.geometry, Convolution)
        least += layer.geometry.window.extents[0] * x.shape[1] * x.shape[3] * x.dtype.itemsize
    return least <= _LARGEST_STRIP_BYTES


@operator("Chain")
def chain(b: Builder, x: Tensor, residual: Tensor | None = None, *, nodes: list[Node]) -> Tensor:
    layers: list[Layer] = [node.attributes["layer"] for node in nodes]
    tensors = [x]
    for node, layer in zip(nodes, layers, strict=True):
        with blame(node, tensors[-1:]):
            tensors.append(Tensor.dense(layer.geometry.output_shape(tensors[-1].shape), x.dtype))
    is_plain = x.dtype == np.float32 and all(tensor.size for tensor in tensors) and _has_room(layers, tensors)
    if not is_plain or (residual is not None and residual.shape != tensors[-1].shape):
        for node in nodes:
            (x,) = apply(b, node, [x, residual if node is nodes[-1] else None])
        return x

    sources = [tensor.channels_last() for tensor in tensors]
    calls = tuple(layer.native_call(source) for layer, source in zip(layers, sources, strict=False))

    def bind(source: Array, added: Array | None, result: Array) -> Call:
        return functools.partial(native.run_chain, calls, source, added, result, STRIP_BYTES)

    parts = tuple(
        Part(
            node.name,
            layer.title(residual is not None and node is nodes[-1]),
            layer.geometry.flops(tensors[index], tensors[index + 1]),
            functools.partial(layer.describe_direct, sources[index]),
        )
        for index, (node, layer) in enumerate(zip(nodes, layers, strict=True))
    )
    out = b.output(tensors[-1].shape, x.dtype)
    result = out.channels_last()
    b.emit(bind, sources[0], residual and residual.channels_last(), result, out=result, parts=parts)
    return out
