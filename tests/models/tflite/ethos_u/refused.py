"""Quantized operators that an Ethos-U55 does not take as they are."""

from typing import NamedTuple

import numpy as np

from ..building import RELU6, SAME, VALID, Fed, Model, Spec, ints, levels, reference_interpreter

SCALE, ZERO_POINT = 0.05, -23


class Case(NamedTuple):
    name: str
    shape: tuple
    others: tuple = ()
    options: dict = {}  # noqa: RUF012
    steps: int = 0  # How many levels its rewrite may be off by.
    out: Spec = None


def _layer(shape, axis):
    scales = np.linspace(0.001, 0.003, shape[axis])
    bias = levels(np.int8, shape[axis]).astype(np.int32) * 50
    return Spec(levels(np.int8, *shape), scales, 0, axis), Spec(bias, SCALE * scales)


def window(name, shape, kernel, strides, padding, dilation=1):
    options = {"strideH": strides[0], "strideW": strides[1], "padding": padding}
    if "POOL" in name:
        options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
        return Case(name, shape, (), options, int(name == "AVERAGE_POOL_2D"))
    options |= {"dilationHFactor": dilation, "dilationWFactor": dilation, "fusedActivationFunction": RELU6}
    options |= {"depthMultiplier": 1} if name == "DEPTHWISE_CONV_2D" else {}
    layer = _layer((5, *kernel, shape[3]), 0) if name == "CONV_2D" else _layer((1, *kernel, shape[3]), 3)
    return Case(name, shape, layer, options, out=Spec(np.int8, 0.04, -100))


def transposed(shape, kernel, strides, padding, extra=0):
    sizes = [
        size * stride - min(extra, stride - 1)
        if padding == SAME
        else (size - 1) * stride + taps + min(extra, stride - 1)
        for size, taps, stride in zip(shape[1:3], kernel, strides, strict=True)
    ]
    options = {"strideH": strides[0], "strideW": strides[1], "padding": padding}
    others = [shape[0], *sizes, 3], *_layer((3, *kernel, shape[3]), 0)
    return Case("TRANSPOSE_CONV", shape, others, options, out=Spec(np.int8, 0.06, 9))


def resize(name, shape, size, **way):
    return Case(
        f"RESIZE_{name}", shape, (list(size),), {"alignCorners": False, **way}, 2 * (name == "BILINEAR")
    )


def mean(shape, axes, keeps=False):
    return Case("MEAN", shape, (axes,), {"keepDims": keeps}, 1, Spec(np.int8, 0.02, -60))


IMAGE = (1, 13, 18, 4)
CASES = [
    window("CONV_2D", IMAGE, (7, 7), (4, 4), SAME),
    window("CONV_2D", IMAGE, (3, 2), (6, 5), VALID, dilation=2),
    window("DEPTHWISE_CONV_2D", IMAGE, (5, 5), (4, 1), SAME),
    window("MAX_POOL_2D", IMAGE, (5, 5), (4, 5), SAME),
    window("AVERAGE_POOL_2D", IMAGE, (9, 11), (1, 2), SAME),
    window("AVERAGE_POOL_2D", IMAGE, (5, 5), (4, 4), SAME),
    transposed((1, 4, 5, 4), (4, 4), (4, 4), VALID),
    transposed((1, 4, 5, 4), (5, 7), (3, 3), SAME),
    transposed((1, 4, 5, 4), (3, 2), (1, 3), VALID, extra=1),
    resize("NEAREST_NEIGHBOR", IMAGE, (39, 54)),
    resize("NEAREST_NEIGHBOR", IMAGE, (9, 41), halfPixelCenters=True),
    resize("BILINEAR", IMAGE, (26, 36), alignCorners=True),
    resize("BILINEAR", IMAGE, (52, 7), halfPixelCenters=True),
    mean(IMAGE, [3]),
    mean((3, 5, 6, 4), [1, -2], keeps=True),
    mean((1, 5000, 2), [1]),
    mean(IMAGE, [1, 3]),
    Case("GATHER", IMAGE, (ints(2),), {"axis": 1}),
    Case("GATHER", IMAGE, (ints([[3, 0], [1, 2]]),), {"axis": -1}),
    Case("REVERSE_V2", IMAGE, ([2],)),
    Case("STRIDED_SLICE", IMAGE, ([0, 11, 0, 1], [1, 2, 0, 4], [1, -3, 1, 2]), {"endMask": 4}),
    Case("BROADCAST_TO", (3, 1, 4), ([2, 3, 5, 4],)),
    Case("DEPTH_TO_SPACE", (1, 3, 5, 18), (), {"blockSize": 3}),
    Case("SPACE_TO_DEPTH", (2, 6, 4, 3), (), {"blockSize": 2}),
    Case("TRANSPOSE", (2, 260, 260, 2), ([3, 1, 2, 0],)),
    Case("TRANSPOSE", (2, 260, 2, 260), ([1, 0, 3, 2],)),
    Case("ARG_MAX", IMAGE, (ints(1),), {"outputType": 2}, out=Spec(np.int32)),
    Case("SOFTMAX", (1, 260, 260, 2), (), {"beta": 1.0}, out=Spec(np.int8, 1 / 256, -128)),
]


def model_of(cases):
    """Each case has an input and an output of its own. LiteRT works out the shapes, which Vela needs."""
    model = Model()
    outputs = []
    for seed, case in enumerate(cases):
        x = Fed(levels(np.int8, *case.shape, seed=seed), SCALE, ZERO_POINT)
        inputs = [*case.others[:2], x, case.others[2]] if case.name == "TRANSPOSE_CONV" else [x, *case.others]
        outputs.append(
            model.main(case.name, *inputs, out=case.out or Spec(np.int8, SCALE, ZERO_POINT), **case.options)
        )
    model.main.give(*outputs)
    interpreter = reference_interpreter(model.bytes())
    interpreter.allocate_tensors()
    interpreter.invoke()
    for port in interpreter.get_output_details():
        model.main.table.tensors[port["index"]].shape = port["shape"].tolist()
    return model
