"""Runs the expand, depthwise and project layers of an inverted bottleneck together, piece by piece.

The two tensors between them are several times wider than the block's input and output. Whole, they would be
written out of the cache only to be read back.
"""

from __future__ import annotations

import itertools
import math

import uif_native as uif

from ..builder import Builder
from ..geometry import Convolution
from ..ir import Node
from ..layer import Layer
from ..registry import operator
from ..tensor import Tensor, channels_last_order
from .arithmetic import scalar
from .products import prepared

BYTES_A_THREAD = 1 << 20  # Times were level from half of this to one and a half times it.


def _spans(length: int, most: int) -> list[tuple[int, int]]:
    """The fewest even pieces of at most `most`."""
    count = -(-length // most)
    return list(itertools.pairwise(length * piece // count for piece in range(count + 1)))


@operator("Bottleneck")
def bottleneck(
    b: Builder, x: Tensor, residual: Tensor | None = None, *, nodes: list[Node], unpadded: Layer
) -> Tensor:
    """`unpadded` is the depthwise layer without its padding above and below."""
    layers: list[Layer] = [node.attributes["layer"] for node in nodes]
    wide = layers[0].geometry.output_shape(x.shape)
    filtered = layers[1].geometry.output_shape(wide)
    shape = layers[2].geometry.output_shape(filtered)
    budget = BYTES_A_THREAD * uif.get_num_threads()
    image_bytes = 4 * (math.prod(wide[1:]) + math.prod(filtered[1:]))
    if shape[0] * image_bytes <= budget or (residual is not None and residual.shape != shape):
        for node, layer in zip(nodes, layers, strict=True):
            b.start(node)
            x = prepared(b, x, residual if node is nodes[2] else None, layer=layer)
        return x

    def run(
        stage: int, source: Tensor, out: Tensor, added: Tensor | None = None, padded: bool = True
    ) -> Tensor:
        b.start(nodes[stage])
        return (layers[stage] if padded else unpadded).emit(b, source, added, out=out)

    def buffer(images: int, channels: int, rows: int, columns: int) -> Tensor:
        return b.empty((images, channels, rows, columns), x.dtype, channels_last_order(4))

    out = b.output(shape, x.dtype)
    if image_bytes <= budget:
        most = budget // image_bytes
        first, second = buffer(most, *wide[1:]), buffer(most, *filtered[1:])
        for span in _spans(shape[0], most):
            expanded = run(0, x.sliced(0, *span), first.sliced(0, 0, span[1] - span[0]))
            middle = run(1, expanded, second.sliced(0, 0, span[1] - span[0]))
            run(2, middle, out.sliced(0, *span), residual and residual.sliced(0, *span))
        return out

    assert isinstance(layers[1].geometry, Convolution)
    window, height = layers[1].geometry.window, wide[2]
    stride, extent, above = window.strides[0], window.extents[0], window.pads[0][0]
    # At least twice the kernel, so that the rows which two strips share never overlap their new place.
    most = max(filtered[2] * budget // image_bytes, 2 * extent)
    first = buffer(1, wide[1], (most - 1) * stride + extent, wide[3])
    second = buffer(1, filtered[1], most, filtered[3])
    for image in range(shape[0]):
        source, result, added = (part and part.sliced(0, image, image + 1) for part in (x, out, residual))
        assert source is not None and result is not None
        held = range(-above, -above)  # The rows of the wide tensor that are in `first`.
        for start, stop in _spans(filtered[2], most):
            rows = range(start * stride - above, (stop - 1) * stride + extent - above)
            new = max(rows.start, held.stop)
            real = [min(max(edge, new), rows.stop) for edge in (0, height)]
            edges = [row - rows.start for row in (rows.start, new, *real, rows.stop)]
            kept, top, inside, bottom = (first.sliced(2, *span) for span in itertools.pairwise(edges))
            b.start(nodes[1])
            b.copy(first.sliced(2, len(held) - kept.shape[2], len(held)), kept)
            b.copy(scalar(0), top)
            b.copy(scalar(0), bottom)
            if inside.size:
                run(0, source.sliced(2, *real), inside)
            middle = run(1, first.sliced(2, 0, len(rows)), second.sliced(2, 0, stop - start), padded=False)
            run(2, middle, result.sliced(2, start, stop), added and added.sliced(2, start, stop))
            held = rows
    return out
