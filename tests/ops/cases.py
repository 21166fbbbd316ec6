"""Random convolutions over the whole space of arguments, and the means to run one in any layout."""

import dataclasses

import numpy as np

import uif_native as uif

from . import reference

# Each kind leans towards one algorithm.
KINDS = ("pointwise", "indirect", "few_channels", "grouped", "depthwise", "winograd", "transposed")


@dataclasses.dataclass
class Case:
    """Shapes are channels-first, with weights in PyTorch's order."""

    x_shape: tuple
    weight_shape: tuple
    options: dict
    transposed: bool
    layout: str
    weight_layout: str

    @property
    def rank(self):
        return len(self.x_shape) - 2

    @property
    def letters(self):
        return "DHW"[-self.rank :]

    @property
    def name(self):
        return f"{'_transpose' * self.transposed}{self.rank}d"

    @property
    def out_channels(self):
        return self.weight_shape[1] * self.options["groups"] if self.transposed else self.weight_shape[0]

    def sums(self, x, weight):
        convolve = reference.convolve_transposed if self.transposed else reference.convolve
        return convolve(x, weight, **self.options)

    def to_layout(self, array):
        return _permuted(array, "NC" + self.letters, self.layout)

    def run(self, x, weight, bias=None, *, residual=None, out=None, as_layer=True, arrange=None, **options):
        """Takes and returns channels-first operands. `arrange` moves each in memory, in its own layout."""

        def arranged(operand):
            if isinstance(operand, uif.Quantized):
                return uif.Quantized(
                    arranged(operand.values), operand.scale, operand.zero_point, operand.axis
                )
            return None if operand is None else (arrange or np.ascontiguousarray)(operand)

        x, residual, out = (arranged(None if a is None else self.to_layout(a)) for a in (x, residual, out))
        weight = arranged(
            _permuted(weight, ("IO" if self.transposed else "OI") + self.letters, self.weight_layout)
        )
        options.update(self.options, layout=self.layout, weight_layout=self.weight_layout)
        if as_layer:
            layer = getattr(uif, "Conv" + self.name.replace("_t", "T"))(weight, arranged(bias), **options)
            self.algorithm = layer.plan(x.shape, getattr(x, "values", x).dtype).algorithm
            result = layer(x, residual=residual, out=out)
        else:
            result = getattr(uif, "conv" + self.name)(
                x, weight, arranged(bias), residual=residual, out=out, **options
            )
        if isinstance(result, np.ndarray):
            assert result.flags.c_contiguous if out is None else result is out
            result = result if result.dtype.isnative else result.astype(result.dtype.newbyteorder())
        return _permuted(result, self.layout, "NC" + self.letters)


def _permuted(operand, letters, wanted):
    order = [letters.index(letter) for letter in wanted]
    if not isinstance(operand, uif.Quantized):
        return operand.transpose(order)
    axis = None if operand.axis is None else order.index(operand.axis)
    return uif.Quantized(operand.values.transpose(order), operand.scale, operand.zero_point, axis)


def random_case(rng, kind, rank=None):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def each_axis(*choices):
        return np.array([pick(*choices) for _ in range(rank)])

    rank = rank or pick(1, 2, 2, 3)
    channels = (1, 2, 3, 5, 8, 15, 16, 17, 24, 33) + (48, 70) * (rank < 3)
    groups, inputs, outputs = 1, pick(*channels), pick(*channels)
    kernel = each_axis(1, 2, 3, 3, 4, 5, *[7] * (rank < 3))
    stride, dilation = each_axis(1, 1, 2, 3), each_axis(1, 1, 1, 2, 3)
    padding = np.stack([each_axis(0, 0, 1, 2, 4), each_axis(0, 0, 1, 2, 4)], axis=1)
    if pick(True, False, False):  # Kernels have short ways for what real networks use.
        kernel[:], stride[:], dilation[:] = pick(3, 3, 5, 7 if rank < 3 else 3), pick(1, 2), 1
        padding[:] = kernel[0] // 2

    if kind == "pointwise":
        kernel[:] = 1
        padding *= pick(0, 0, 0, 1)
    elif kind == "few_channels":
        inputs = pick(1, 2, 3, 3, 4)
    elif kind == "depthwise":
        groups, inputs, outputs = max(pick(*channels), 2), 1, pick(1, 1, 1, 2, 3)
    elif kind == "winograd":
        dilation[:], kernel[-1], inputs = 1, max(kernel[-1], 2), max(inputs, 2)
        stride[:] = np.minimum(stride, np.maximum(kernel - 1, 1))
        dilation[-2:] = np.where(stride == 1, each_axis(1, 1, 1, 2, 3), 1)[-2:]
        groups = pick(1, 1, 1, 2)
    if kind == "grouped" or (kind == "transposed" and pick(True, False, False)):
        groups, inputs, outputs = pick(2, 3, 5), pick(1, 2, 4, 8, 9), pick(1, 3, 4, 8, 17)
        outputs = pick(outputs, inputs)

    span = dilation * (kernel - 1) + 1
    size = rng.integers(1, (60, 19, 8)[rank - 1], rank)
    options = {
        "stride": stride.tolist(),
        "padding": padding.tolist(),
        "dilation": dilation.tolist(),
        "groups": groups,
    }
    if kind == "transposed":
        options["output_padding"] = rng.integers(np.maximum(stride, dilation)).tolist()
        size = np.maximum(size // 2 + 1, -((span - 1 - padding.sum(1)) // stride) + 1)
        weight_shape = (inputs * groups, outputs, *kernel.tolist())
    else:
        size = np.maximum(size + span - 1 - padding.sum(1), 1)
        weight_shape = (outputs * groups, inputs, *kernel.tolist())
    letters = "DHW"[-rank:]
    return Case(
        x_shape=(pick(1, 1, 2, 3), inputs * groups, *size.tolist()),
        weight_shape=weight_shape,
        options=options,
        transposed=kind == "transposed",
        layout=pick("NC" + letters, f"N{letters}C"),
        weight_layout="".join(rng.permutation(list("OI" + letters))),
    )
