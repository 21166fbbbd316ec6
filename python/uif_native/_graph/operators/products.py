"""Convolutions and matrix products. Lowering makes a packed layer of each whose weights are stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._spec.encoding import Encoding
from ..._spec.layer import Epilogue, Geometry
from ..._spec.types import FLOAT64, INT32, Array, is_8bit
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Sizes, Unknown, broadcast
from .arithmetic import number_like
from .host import host
from .windows import WINDOWED, image_sizes, read_window, swept, swept_transposed


def convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    transposed: bool = False,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    **attributes: Any,
) -> Work:
    """The step reads x, the weights, a bias, and for exact sums the two zero points."""
    shape = weights.shape
    channels = [0, 0]  # in and out; the step reads them off the weights, so they may stay open
    if shape is not None and all(isinstance(size, int) for size in shape):
        if not 3 <= len(shape) <= 5 or 0 in shape or (kernel_shape and tuple(kernel_shape) != shape[2:]):
            raise ValueError(
                f"weights of shape {shape} do not suit a kernel of {list(kernel_shape) or '1 to 3 axes'}"
            )
        if group < 1 or shape[0] % group:
            raise ValueError(f"group={group} does not divide weights of shape {shape}")
        kernel_shape, channels = shape[2:], [shape[1] * group, shape[0]][:: -1 if transposed else 1]
        if bias and bias.constant is not None and bias.shape != (channels[1],):
            raise ValueError(f"a bias of shape {bias.shape} does not fit {channels[1]} channels")
    window = read_window(kernel_shape, **attributes)
    extra = tuple(output_padding or [0] * len(window.kernel))
    geometry = Geometry(channels[0], channels[1], group, window, transposed, extra)
    wanted = tuple(output_shape)[-len(window.kernel) :]

    def result() -> Sizes:
        batch, _, *image = image_sizes(x, window)
        if not geometry.out_channels or len(wanted) not in (0, len(image)):
            raise Unknown
        sizes = swept_transposed(window, tuple(image), extra) if transposed else swept(window, tuple(image))
        return (batch, geometry.out_channels, *(wanted or sizes))

    dtype = INT32 if is_8bit(x.dtype) else x.dtype
    parameters: dict[str, Any] = {"geometry": geometry} | ({"output_size": wanted} if wanted else {})
    if dtype == FLOAT64:
        return Work("float64_convolution", dtype, result, parameters)
    encodings = {"input": Encoding(x.dtype), "epilogue": Epilogue(Encoding(dtype))}
    return Work("convolution", dtype, result, parameters | encodings)


@operator("Conv", **WINDOWED)
def convolve(x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **window: Any) -> Work:
    return convolution(x, weights, bias, group=group, **window)


@operator("ConvTranspose", **WINDOWED)
def convolve_transposed(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> Work:
    sizes = {"output_padding": output_padding, "output_shape": output_shape}
    return convolution(x, weights, bias, transposed=True, group=group, **sizes, **window)


def _multiply_integers(a: Array, b: Array) -> Array:
    if a.dtype != b.dtype:
        raise ValueError(f"the operands must have one type, not {a.dtype} and {b.dtype}")
    return np.asarray(np.matmul(a, b))


@operator("MatMul")
def matmul(a: Value, b: Value) -> Work:
    def result() -> Sizes:
        if not a.rank or not b.rank:
            raise Unknown
        return broadcast(a.sizes[:-2], b.sizes[:-2]) + a.sizes[-2:-1] + (b.sizes[-1:] if b.rank > 1 else ())

    if a.dtype.kind != "f" and not is_8bit(a.dtype):
        return host(_multiply_integers, a.dtype, result)
    dtype = INT32 if is_8bit(a.dtype) else a.dtype
    parameters = {"a": Encoding(a.dtype), "b": Encoding(b.dtype), "epilogue": Epilogue(Encoding(dtype))}
    return Work("matmul", dtype, result, parameters)


@operator("Linear", internal=True)
def linear(x: Value, weights: Value, bias: Value) -> Work:
    """MatMul by stored (in, out) weights, and then Add. Lowering always makes a layer of it."""
    return matmul(x, weights)


@expansion("Gemm")
def gemm(
    add: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    # Integers are scaled exactly by whole factors, and in float64 by others.
    is_whole = all(float(factor).is_integer() and abs(factor) < 2**31 for factor in (alpha, beta))
    in_float64 = a.dtype.kind != "f" and not is_whole

    def scaled(value: Value, factor: float) -> Value:
        value = add("Cast", value, to=FLOAT64) if in_float64 else value
        number = number_like(value, factor) if value.dtype.kind == "f" else np.array(int(factor))
        return value if factor == 1 else add("Mul", value, number.astype(value.dtype))

    def flipped(x: Value) -> Value:
        axes = range(max(len(x.shape or ()), 2))  # From opset 29 on, there may be a batch.
        return (
            x if x.shape and len(x.shape) == 1 else add("Transpose", x, perm=[*axes[:-2], axes[-1], axes[-2]])
        )

    product = scaled(add("MatMul", flipped(a) if transA else a, flipped(b) if transB else b), alpha)
    total = add("Add", product, scaled(c, beta)) if c and beta else product
    return add("Cast", total, to=a.dtype) if in_float64 else total


@operator("Det")
def determinant(x: Value) -> Work:
    return host(lambda matrices: np.linalg.det(matrices.astype(FLOAT64)), x.dtype, lambda: x.sizes[:-2])
