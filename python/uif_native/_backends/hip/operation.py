"""What products and convolutions share: placing operands, the epilogue, the tile size, and the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import arguments, launch
from .array import DeviceArray
from .gpu import Gpu
from .transfer import Array, place, upload

FLOAT32, INT32 = np.dtype("float32"), np.dtype("int32")


class Weights:
    """A layer's constant on a GPU. Unlike a DeviceArray, it does not keep a call's result there."""

    def __init__(self, gpu: Gpu, values: Array) -> None:
        """`values` is a vector, an (in, out) matrix, or filters; each is stored as the kernels read it."""
        rank = values.ndim
        order = (0, *range(2, rank), 1) if rank > 2 else tuple(reversed(range(rank)))
        if isinstance(values, DeviceArray):
            packed = place(gpu, values, values.dtype).transpose(order)._copy()
        else:
            packed = upload(gpu, values.transpose(order), values.dtype)
        self.array = packed.transpose([order.index(axis) for axis in range(rank)])


@dataclass(frozen=True)
class Epilogue:
    """result = activation(alpha * scale * sum + bias + beta * residual), then `requantize` if given."""

    operand_dtype: Any
    result_dtype: Any
    bias: Array | Weights | None = None
    residual: Array | None = None
    activation: tuple[str, float, float] = ("none", 0.0, 0.0)
    alpha: float = 1.0
    beta: float = 1.0
    scale: Any = None  # one, or one for each output channel; so is weight_zero_point
    input_zero_point: int = 0
    weight_zero_point: Any = 0
    requantize: tuple[float, int] | None = None


class Operation:
    """One call's arrays on the GPU. Kernels write `result`, and `finish` delivers it."""

    def __init__(
        self,
        gpu: Gpu,
        x: Array,
        weights: Array | Weights,
        epilogue: Epilogue,
        shape: Sequence[int],
        channels: int,
        out: Array | None,
    ) -> None:
        self._gpu, self._out = gpu, out
        self._read: list[DeviceArray] = []
        self._stays = any(isinstance(a, DeviceArray) for a in (x, weights, epilogue.bias, epilogue.residual))
        operand_dtype, result_dtype = np.dtype(epilogue.operand_dtype), np.dtype(epilogue.result_dtype)
        is_8bit = operand_dtype.itemsize == 1
        self.type_name = "int8" if is_8bit else operand_dtype.name
        self.x = self._place(x, None if is_8bit else operand_dtype)
        self.weights = self._place(weights, None if is_8bit else operand_dtype)
        self.epilogue = self._encode(epilogue, result_dtype, channels)

        self.residual = None
        if epilogue.residual is not None and epilogue.beta != 0:  # with beta = 0 its NaNs must not show
            self.residual = self._addend(epilogue.residual, result_dtype)._broadcast(shape)
        if isinstance(out, DeviceArray) and self._can_write(place(gpu, out, out.dtype)):
            self.result = out
        else:
            self.result = DeviceArray._empty(gpu, shape, result_dtype)

    def _place(self, x: Array | Weights, dtype: np.dtype[Any] | None) -> DeviceArray:
        values = x.array if isinstance(x, Weights) else x
        self._read.append(place(self._gpu, values, values.dtype if dtype is None else dtype))
        return self._read[-1]

    def _addend(self, x: Array | Weights, result_dtype: np.dtype[Any]) -> DeviceArray:
        if result_dtype == INT32:
            return self._place(x, INT32)
        return self._place(x, FLOAT32 if isinstance(x, np.ndarray) and x.itemsize > 4 else None)

    def _vector(self, values: DeviceArray, channels: int) -> int:
        self._read.append(values._broadcast((channels,))._contiguous())
        return self._read[-1]._address

    def _encode(self, epilogue: Epilogue, result_dtype: np.dtype[Any], channels: int) -> arguments.Epilogue:
        kind, first, second = epilogue.activation
        encoded = arguments.Epilogue(
            column_step=1,
            input_zero_point=int(epilogue.input_zero_point),
            alpha=epilogue.alpha,
            beta=epilogue.beta,
            activation=arguments.ACTIVATIONS.index(kind),
            parameter=(first, second),
        )
        if result_dtype == INT32:
            bounds = (first, second) if kind == "clamp" else (-math.inf, math.inf)
            encoded.bounds = tuple(int(min(max(bound, -(2**31)), 2**31 - 1)) for bound in bounds)
        if epilogue.requantize is not None:
            encoded.output_scale, encoded.output_zero_point = epilogue.requantize
        if epilogue.bias is not None:
            bias = self._addend(epilogue.bias, result_dtype)
            encoded.bias = self._vector(bias, channels)
            encoded.bias_type = arguments.TYPES.index(bias.dtype.name)

        scale, zero_point = epilogue.scale, epilogue.weight_zero_point
        if isinstance(scale, Weights) or np.ndim(scale):
            encoded.scale = self._vector(self._place(scale, FLOAT32), channels)
        elif scale is not None:
            encoded.alpha *= float(scale)
        if isinstance(zero_point, Weights) or np.ndim(zero_point):
            encoded.weight_zero_points = self._vector(self._place(zero_point, INT32), channels)
        else:
            encoded.weight_zero_point = int(zero_point)
        return encoded

    def _can_write(self, out: DeviceArray) -> bool:
        if out._read_only or any(
            size > 1 and not step for size, step in zip(out.shape, out._steps, strict=True)
        ):
            raise ValueError(f"out, {out!r}, is read-only or a broadcast view; pass a writable array")
        read, residual = self._read, self.residual
        # Each result is written just after its own residual is read, so the two may be one.
        if residual is not None and (residual._address, residual.strides) == (out._address, out.strides):
            read = read[:-1]
        return not any(out._overlaps(array) for array in read)

    def tiled_kernel(self, family: str, batch: int, rows: int, columns: int) -> tuple[str, tuple[int, int]]:
        """The large tile halves the memory traffic, but only pays if it is well filled and fills the GPU."""
        small, large = (launch.tile_count(rows, columns, (size, size)) for size in (64, 128))
        size = 128 if large * 3 <= small and large * batch >= self._gpu.properties.compute_units else 64
        return f"{family}_{self.type_name}_{size}", (size, size)

    def finish(self) -> Array:
        if self._out is None:
            return self.result if self._stays else self.result.numpy()
        if not isinstance(self._out, DeviceArray):
            self._out[...] = self.result.numpy()
        elif self._out is not self.result:
            launch.copy(self.result, self._out)
        return self._out
