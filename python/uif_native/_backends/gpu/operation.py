"""What products and convolutions share: placing operands, the epilogue and the result."""

import math
from typing import NamedTuple

import numpy as np

from ..._spec.encoding import Encoding, has_integer_sums, promote
from ..._spec.layer import Epilogue
from ..._spec.types import FLOAT32, INT32, DType, Shape
from . import elementwise, launch
from .arguments import Finish
from .array import DeviceArray, check_type
from .device import Gpu, Pointer, Product
from .transfer import AnyArray, place, real_values
from .weights import Vectors


class Terms(NamedTuple):
    """All of a step's arithmetic that its operands' shapes do not change."""

    x: Encoding
    weight: Encoding
    epilogue: Epilogue
    vectors: Vectors
    may_round: bool

    @property
    def integer_sums(self) -> bool:
        """The kernels dequantize only a pair of 8-bit factors. Any other is converted before they run."""
        return has_integer_sums(self.x, self.weight)

    def addend_type(self, dtype: DType) -> DType:
        """Of a bias or a residual, as the kernels read it."""
        return INT32 if self.epilogue.result.dtype == INT32 else FLOAT32 if dtype.itemsize > 4 else dtype

    def encode(self, channels: int) -> tuple[Pointer, Pointer, Pointer, Finish]:
        """The bias, the scales and the weights' zero points, and what to do with them."""
        result, bias, activation, _, alpha, beta = self.epilogue
        finish = Finish(column_step=1, alpha=alpha, beta=beta, activation=elementwise.encoded(activation))
        biases = scales = zero_points = Pointer()
        if result.dtype == INT32:
            bounds = activation[1:] if activation.kind == "clamp" else (-math.inf, math.inf)
            finish.bounds = tuple(int(min(max(bound, -(2**31)), 2**31 - 1)) for bound in bounds)
        if result.quantized:
            finish.output_scale, finish.output_zero_point = result.scale, result.zero_point
        if bias is not None:
            resident = self.vectors.resident(bias, self.addend_type(bias.dtype), channels)
            biases, finish.bias_type = resident._pointer(0), launch.type_index(resident.dtype)
        if self.integer_sums:
            _, scale, zero_point, axis = self.weight
            finish.alpha, finish.input_zero_point = alpha * (self.x.scale or 1), self.x.zero_point
            if axis is None:
                finish.alpha *= scale or 1
                finish.weight_zero_point = zero_point
            else:
                scales = self.vectors.resident(scale, FLOAT32, channels)._pointer(0)
                if np.any(zero_point):  # Without zero points, the kernels need not sum their operands.
                    zero_points = self.vectors.resident(zero_point, INT32, channels)._pointer(0)
        return biases, scales, zero_points, finish


class Operation:
    """One call's arrays on the GPU. Kernels write `result`, and `finish` delivers it."""

    def __init__(
        self,
        gpu: Gpu,
        terms: Terms,
        x: AnyArray,
        weights: AnyArray,
        residual: "AnyArray | None",
        shape: Shape,
        channels: int,
        out: "AnyArray | None",
    ) -> None:
        """Unless the sums are integers, `weights` holds real numbers already."""
        self.gpu, self._out, self._may_round, epilogue = gpu, out, terms.may_round, terms.epilogue
        if terms.integer_sums:
            self._type_name = "int8"
            self.x, self.weights = place(gpu, x, x.dtype), place(gpu, weights, weights.dtype)
        else:
            dtype = promote(terms.x, terms.weight) or FLOAT32
            self._type_name = dtype.name
            self.x, self.weights = place(gpu, real_values(x, terms.x), dtype), place(gpu, weights, dtype)
        self.epilogue = terms.encode(channels)

        self.residual = None
        if residual is not None and epilogue.beta != 0:  # with beta = 0 its NaNs must not show
            if epilogue.residual is not None:
                residual = real_values(residual, epilogue.residual)
            self.residual = place(gpu, residual, terms.addend_type(residual.dtype))._broadcast(shape)
        check_type(epilogue.result.dtype)
        if isinstance(out, DeviceArray) and self._can_write(place(gpu, out, out.dtype)):
            self.result = out
        else:
            self.result = DeviceArray._empty(gpu, shape, epilogue.result.dtype)

    def _can_write(self, out: DeviceArray) -> bool:
        if out._read_only or any(
            size > 1 and not step and out.size for size, step in zip(out.shape, out._steps, strict=True)
        ):
            raise ValueError(f"out, {out!r}, is read-only or a broadcast view; pass a writable array")
        read, residual = [self.x, self.weights], self.residual
        # Each result is written just after its own residual is read, so the two may be one.
        if residual is not None and (out._distance(residual) != 0 or residual.strides != out.strides):
            read.append(residual)
        return not any(out._overlaps(array) for array in read)

    def product(self, family: str, batch: int, rows: int, columns: int, depth: int) -> Product:
        return Product(family, self._type_name, batch, rows, columns, depth, self._may_round)

    def finish(self, stays: bool) -> AnyArray:
        """`stays` says where a result belongs that has no `out`: on the GPU, or on the host."""
        if self._out is None:
            return self.result if stays else self.result.numpy()
        if not isinstance(self._out, DeviceArray):
            self._out[...] = self.result.numpy()
        elif self._out is not self.result:
            elementwise.copy(self.result, self._out)
        return self._out
