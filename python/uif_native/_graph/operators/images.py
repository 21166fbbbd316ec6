"""Rarer operators on images."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.program import check_size
from ..._extras import require
from ..._spec.types import INT64, UINT8, Array
from ..._spec.window import Window
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, Unknown, Varying, product
from .host import host
from .shapes import as_sizes, integers
from .windows import read_window

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")  # those that ONNX lists
_MOST_PIXELS = 1 << 27
_WHOLE_IMAGES = (slice(None), slice(None))  # of the batch and the channels


def _add_up_blocks(x: Array, image: Sequence[int], window: Window) -> Array:
    counts = [window.output_size(axis, size) for axis, size in enumerate(image)]
    cells = math.prod(window.kernel)
    if x.ndim != 3 or x.shape[1] % cells or min(*counts, *image) < 1 or x.shape[2] != math.prod(counts):
        wanted = f"(batch, a multiple of {cells}, the product of {counts})"
        raise ValueError(f"for an image of {list(image)}, the input must have the shape {wanted}")
    assert not isinstance(window.padding, str)
    outer, rank = (len(x), x.shape[1] // cells), len(image)
    shape = (*outer, *(size + sum(pair) for size, pair in zip(image, window.padding, strict=True)))
    check_size(shape, x.dtype)
    padded, blocks = np.zeros(shape, x.dtype), x.reshape(*outer, *window.kernel, *counts)
    # A cell's place is symmetric in its block and its tap, so the loop is over whichever are fewer.
    apart, steps = window.dilations, window.strides
    if cells > x.shape[2]:
        blocks, apart, steps = np.moveaxis(blocks, range(-rank, 0), range(2, 2 + rank)), steps, apart
    for place in np.ndindex(*blocks.shape[2:-rank]) if x.size else ():
        parts = zip(place, apart, blocks.shape[-rank:], steps, strict=True)
        target = (slice(i * gap, i * gap + count * step, step) for i, gap, count, step in parts)
        padded[(*_WHOLE_IMAGES, *target)] += blocks[(*_WHOLE_IMAGES, *place)]
    kept = (slice(before, before + size) for (before, _), size in zip(window.padding, image, strict=True))
    return padded[(*_WHOLE_IMAGES, *kept)]


@operator("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Work:
    def fold(x: Array, image: Array, block: Array) -> Array:
        if image.ndim != 1 or image.shape != block.shape or not image.size:
            raise ValueError(f"image_shape={image} and block_shape={block} must be equally long lists")
        window = read_window(block.tolist(), strides, dilations, pads, most_axes=15)
        return _add_up_blocks(x, image.tolist(), window)

    def result() -> Sizes:
        cells = product(as_sizes(block_shape))
        if x.rank != 3 or cells == 0:
            raise Unknown
        return x.sizes[0], x.sizes[1] // cells, *as_sizes(image_shape)

    return host(fold, x.dtype, result)


@expansion("DeformConv")
def deformable_convolution(
    add: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Samples a row of taps for each output pixel, and sums each row by an ordinary convolution."""
    kernel = kernel_shape or [size for size in (w.shape or ())[2:] if isinstance(size, int)]
    if not kernel or (w.shape is not None and len(kernel) != w.rank - 2):
        raise ValueError("it needs kernel_shape, or weights of a fixed shape, with a size for each axis")
    if offset_group < 1:
        raise ValueError(f"offset_group={offset_group} must be positive")
    window, rank, taps = read_window(kernel, strides, dilations, pads), len(kernel), math.prod(kernel)
    check_size([*kernel, rank], INT64)
    assert not isinstance(window.padding, str)
    image = add("Shape", x, start=2)

    # Offsets become (batch, group, pixels..., tap, axis), and are added to where the taps would be.
    by_tap = add(
        "Reshape", offset, _joined(add, [-1, offset_group, taps, rank], add("Shape", offset, start=2))
    )
    places = add("Transpose", by_tap, perm=[0, 1, *range(4, 4 + rank), 2, 3])
    origins = Value.of((np.indices(kernel).reshape(rank, taps).T * window.dilations).astype(INT64))
    for axis, (before, after) in enumerate(window.padding):
        end = add(
            "Add",
            add("Gather", image, np.array(axis, INT64)),
            np.array(after + 1 - window.spans[axis], INT64),
        )
        starts = add("Range", np.array(-before, INT64), end, np.array(window.strides[axis], INT64))
        along = add("Reshape", starts, integers(-1, *[1] * (rank - axis + 1)))
        origins = add("Add", origins, add("Mul", along, np.eye(rank, dtype=INT64)[axis]))
    pixels = add("Shape", origins, end=rank)
    half, one = np.array(0.5, x.dtype), np.array(1, x.dtype)
    places = add("Add", places, add("Add", add("Cast", origins, to=x.dtype), half))
    # In a frame whose sizes are powers of two, GridSample's coordinates hit a whole pixel exactly.
    powers = 2 ** np.arange(62, dtype=INT64)[:, None]
    large = add("Where", add("Less", powers, image), powers[-1], powers)
    frame = add("ReduceMin", large, integers(0), keepdims=0)
    framed = add("Pad", x, _joined(add, [0] * (rank + 4), add("Sub", frame, image)))
    places = add("Sub", add("Div", places, add("Mul", add("Cast", frame, to=x.dtype), half)), one)

    # Each group of offsets is an image of its own.
    count, depth = (
        add("ReduceProd", pixels),
        add("Div", add("Shape", x, start=1, end=2), integers(offset_group)),
    )
    grid = add(
        "Reshape", places, _joined(add, [-1], add("Mul", count, integers(taps)), [1] * (rank - 1) + [rank])
    )
    grid = add("Gather", grid, np.arange(rank, dtype=INT64)[::-1], axis=-1)
    rows = add("GridSample", add("Reshape", framed, _joined(add, [-1], depth, frame)), grid)
    rows = add("Reshape", rows, _joined(add, [0, 0], count, [taps]))
    if mask is not None:
        factors = add("Reshape", mask, _joined(add, [-1, 1, taps], count))
        rows = add("Mul", rows, add("Transpose", factors, perm=[0, 1, 3, 2]))
    rows = add("Reshape", rows, _joined(add, add("Shape", x, end=2), count, [taps]))
    sums = add("Conv", rows, add("Reshape", w, integers(0, 0, 1, taps)), bias, group=group)
    return add("Reshape", sums, _joined(add, [0, 0], pixels))


def _joined(add: Builder, *parts: Value | list[int]) -> Value:
    return add("Concat", *(x if isinstance(x, Value) else integers(*x) for x in parts), axis=0)


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Work:
    def transform(theta: Array, size: Array) -> Array:
        rank = size.size - 2
        if rank not in (2, 3) or size.ndim != 1 or theta.shape != (size[0], rank, rank + 1):
            raise ValueError(f"theta of shape {theta.shape} does not suit size={size}")
        batch, _, *image = size.tolist()
        check_size((batch, *image, rank), theta.dtype)
        grid = theta[..., rank].reshape(batch, rank, *[1] * rank)
        for axis, cells in enumerate(image):
            edge = 1 if align_corners else 1 - 1 / max(cells, 1)
            places = np.linspace(-edge, edge, cells, dtype=theta.dtype).reshape(
                cells, *[1] * (rank - axis - 1)
            )
            grid = grid + theta[..., rank - 1 - axis].reshape(batch, rank, *[1] * rank) * places
        return np.moveaxis(grid, 1, -1)

    def result() -> Sizes:
        sizes = as_sizes(size)
        return *sizes[:1], *sizes[2:], len(sizes) - 2

    return host(transform, theta.dtype, result)


@operator("ImageDecoder", choices={"pixel_format": ("RGB", "BGR", "Grayscale")})
def decode_image(encoded: Value, *, pixel_format: str = "RGB") -> Work:
    if encoded.dtype != UINT8:
        raise ValueError(f"an encoded image is uint8, not {encoded.dtype}")
    pillow, channels = require("PIL.Image", extra="onnx"), 1 if pixel_format == "Grayscale" else 3

    def decode(data: Array) -> Array:
        try:
            with pillow.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as image:
                width, height = image.size
                if width * height > _MOST_PIXELS:
                    raise pillow.DecompressionBombError(f"{width}x{height} is over {_MOST_PIXELS} pixels")
                pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
        except pillow.DecompressionBombError as error:
            raise ValueError(f"the image is too large to decode: {error}") from None
        except (OSError, SyntaxError, ValueError, EOFError):  # ONNX asks for an empty result.
            return np.empty((0, 0, channels), UINT8)
        return pixels.reshape(*pixels.shape[:2], channels)[..., :: -1 if pixel_format == "BGR" else 1]

    return host(decode, UINT8, (Varying(), Varying(), channels))
