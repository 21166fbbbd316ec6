"""Rules for the convolutions and pools whose strides or padding the NPU lacks."""

from __future__ import annotations

import numpy as np

from ..._formats.tflite.schema import Operation, Padding, Quantization
from ..._spec.types import INT32, INT64, Shape
from ..editing import Editor, Levels
from ..ranges import in_16_bits
from .movement import gathered, spread
from .table import rule

_LONGEST_STRIDE = 3


def _strides(operation: Operation) -> Shape:
    return operation.options["stride_h"], operation.options["stride_w"]


def _spans(editor: Editor, operation: Operation) -> Shape:
    options = operation.options
    if "POOL" in operation.name:
        return options["filter_height"], options["filter_width"]
    kernel = zip("hw", editor.shape(operation.inputs[1])[1:3], strict=True)
    return tuple((size - 1) * options.get(f"dilation_{axis}_factor", 1) + 1 for axis, size in kernel)


def _borders(editor: Editor, operation: Operation, wide: int, narrow: int) -> list[tuple[int, int]]:
    """The padding that lies round the larger of its two images."""
    sizes = editor.shape(wide)[1:3], editor.shape(narrow)[1:3]
    axes = zip(*sizes, _strides(operation), _spans(editor, operation), strict=True)
    totals = [max((count - 1) * stride + span - size, 0) for size, count, stride, span in axes]
    return [(total // 2, total - total // 2) for total in totals]


@rule("DEPTHWISE_CONV_2D", "MAX_POOL_2D")
def long_strides(editor: Editor, operation: Operation) -> int | None:
    """A shorter stride, and then every so many pixels of its result."""
    (x, *others), (result,), strides = operation.inputs, operation.outputs, _strides(operation)
    if max(strides) <= _LONGEST_STRIDE:
        return None
    fill = int(np.iinfo(editor.tensors[x].dtype).min) if operation.name == "MAX_POOL_2D" else None
    padded = editor.pad(x, _borders(editor, operation, x, result), fill)
    short = [max(n for n in range(1, _LONGEST_STRIDE + 1) if stride % n == 0) for stride in strides]
    axes = zip(editor.shape(padded)[1:3], _spans(editor, operation), short, strict=True)
    sizes, (batch, *_, channels) = (
        [(size - span) // step + 1 for size, span, step in axes],
        editor.shape(result),
    )
    changes = {"padding": Padding.VALID, "stride_h": short[0], "stride_w": short[1]}
    dense = editor.again(operation, [padded, *others], (batch, *sizes, channels), result, **changes)
    return editor.slice(dense, {at + 1: range(0, sizes[at], strides[at] // short[at]) for at in (0, 1)})


@rule("CONV_2D")
def on_blocks(editor: Editor, operation: Operation) -> int | None:
    """The pixels within a long stride become channels, and the stride becomes one."""
    (x, given, *bias), (result,), strides = operation.inputs, operation.outputs, _strides(operation)
    weights, encoding = editor.stored(given), editor.tensors[given].quantization
    if (
        max(strides) <= _LONGEST_STRIDE
        or weights is None
        or not encoding
        or weights.shape[3] != editor.shape(x)[3]
    ):
        return long_strides(editor, operation)
    block, spans = (
        [stride if stride > _LONGEST_STRIDE else 1 for stride in strides],
        _spans(editor, operation),
    )
    steps = [operation.options.get(f"dilation_{axis}_factor", 1) for axis in "hw"]
    down, across = (-(-span // size) for span, size in zip(spans, block, strict=True))
    filters, *_, channels = weights.shape
    taps = np.full(
        (filters, down * block[0], across * block[1], channels), encoding.zero_points[0], weights.dtype
    )
    taps[:, : spans[0] : steps[0], : spans[1] : steps[1]] = weights
    taps = taps.reshape(filters, down, block[0], across, -1).swapaxes(2, 3).reshape(filters, down, across, -1)
    borders, kept = [], {}
    for at, (start, _) in enumerate(_borders(editor, operation, x, result)):
        needed = (editor.shape(result)[at + 1] - 1) * strides[at] + taps.shape[at + 1] * block[at] - start
        kept[at + 1] = range(min(needed, editor.shape(x)[at + 1]))
        borders.append((start, needed - len(kept[at + 1])))
    image = gathered(editor, editor.pad(editor.slice(x, kept), borders), block)
    changes = {f"stride_{axis}": strides[at] // block[at] for at, axis in enumerate("hw")}
    changes |= {"padding": Padding.VALID, "dilation_h_factor": 1, "dilation_w_factor": 1}
    return editor.again(
        operation, [image, editor.constant(taps, encoding), *bias], editor.shape(result), result, **changes
    )


def is_unrolled(editor: Editor, operation: Operation) -> bool:
    """For an Ethos-U55 or U65, Vela takes such a convolution pixel by pixel, and fails if it is padded."""
    return operation.name == "CONV_2D" and max(_strides(operation)) > _LONGEST_STRIDE


@rule("AVERAGE_POOL_2D")
def padded_average(editor: Editor, operation: Operation) -> int | None:
    """The mean with zeros for padding, in 16 bits, and then a factor for the cells that were padding."""
    (x,), (result,), spans = operation.inputs, operation.outputs, _spans(editor, operation)
    borders, levels, shape = _borders(editor, operation, x, result), editor.levels(x), editor.shape(result)
    if not np.any(borders) or not levels or levels != editor.levels(result):
        return None
    shares = []
    for at, (start, _) in enumerate(borders):
        firsts = np.arange(shape[at + 1]) * _strides(operation)[at] - start
        shares.append(
            (np.minimum(firsts + spans[at], editor.shape(x)[at + 1]) - np.maximum(firsts, 0)) / spans[at]
        )
    factors, wide = 1 / np.outer(*shares)[None, :, :, None], in_16_bits(*levels.ends)
    steps = Levels(float(np.float32(factors.max() / 32767)), 0, "int16")
    padded = editor.pad(editor.requantize(x, wide), borders)
    means = editor.again(operation, [padded], shape, wide, padding=Padding.VALID, fused_activation_function=0)
    options = (
        "MulOptions",
        {"fused_activation_function": operation.options.get("fused_activation_function", 0)},
    )
    stored = editor.constant(steps.rounded(factors), steps.quantization)
    return editor.requantize(editor.add("MUL", [means, stored], shape, wide, options), levels)


def _repeated(quantization: Quantization | None, times: int) -> Quantization | None:
    if quantization is None or quantization.scales.size == 1:
        return quantization
    return Quantization(np.tile(quantization.scales, times), np.tile(quantization.zero_points, times))


@rule("TRANSPOSE_CONV")
def by_phases(editor: Editor, operation: Operation) -> int | None:
    """A convolution with filters for each offset within a stride, whose results are then spread out."""
    (_, given, x, added), (result,) = (*operation.inputs, -1)[:4], operation.outputs
    weights, encoding, levels = editor.stored(given), editor.tensors[given].quantization, editor.levels(x)
    if weights is None or encoding is None or levels is None:
        return None
    (filters, *kernel, inputs), (tall, wide) = weights.shape, _strides(operation)
    bias = (
        np.zeros(filters, INT64 if levels.type == "int16" else INT32) if added < 0 else editor.stored(added)
    )
    if bias is None:
        return None
    down, across = -(-kernel[0] // tall), -(-kernel[1] // wide)
    taps = np.full((filters, down * tall, across * wide, inputs), encoding.zero_points[0], weights.dtype)
    taps[:, : kernel[0], : kernel[1]] = weights
    taps = taps.reshape(filters, down, tall, across, wide, inputs)[:, ::-1, :, ::-1]
    taps = taps.transpose(2, 4, 0, 1, 3, 5).reshape(-1, down, across, inputs)
    is_same, kept, borders, counts = operation.options["padding"] == Padding.SAME, {}, [], []
    for axis, stride, reach in ((1, tall, down), (2, wide, across)):
        size = editor.shape(result)[axis]
        start = max((-(-size // stride) - 1) * stride + kernel[axis - 1] - size, 0) // 2 if is_same else 0
        kept[axis], count = (
            range(start, start + size),
            max(-(-(start + size) // stride), editor.shape(x)[axis]),
        )
        borders.append((reach - 1, count - editor.shape(x)[axis]))
        counts.append(count)
    sums = Quantization(encoding.scales * np.float32(levels.scale), np.zeros(encoding.scales.size, INT64))
    operands = [
        editor.pad(x, borders),
        editor.constant(taps, _repeated(encoding, tall * wide)),
        editor.constant(np.tile(bias, tall * wide), _repeated(sums, tall * wide)),
    ]
    options = {"padding": Padding.VALID, "stride_h": 1, "stride_w": 1}
    options["fused_activation_function"] = operation.options.get("fused_activation_function", 0)
    shape = editor.shape(x)[0], *counts, len(taps)
    phases = editor.add("CONV_2D", operands, shape, result, ("Conv2DOptions", options))
    return editor.slice(spread(editor, phases, (tall, wide)), kept)
