"""Matrix products whose operands both change from call to call."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .._backends import hip as _hip
from .._core import layers
from . import arrays, gpu, operands
from .activations import ActivationLike, read_activation
from .arguments import real
from .arrays import FLOAT32, FLOAT64, INT32, Shape
from .operands import Operand, Out, Requantize, Result
from .quantization import Encoding, encoded, read_requantize

_multiply = layers.matmul


def matmul(
    a: Operand,
    b: Operand,
    *,
    bias: ArrayLike | None = None,
    activation: ActivationLike = None,
    out: Out = None,
    requantize: Requantize = None,
    device: str = "cpu",
) -> Result:
    """``activation(a @ b + bias)``, with `numpy.matmul`'s rules for vectors, batches and broadcasting.

    `bias` has one value for each index along the result's last axis. `out` may overlap the operands.
    Floating-point operands promote as in NumPy, two 8-bit ones give exact int32, and `Quantized` ones give
    float32, or with ``requantize=(scale, zero_point, dtype)`` a `Quantized`.
    """
    fused = None if activation is None else read_activation(activation)
    if requantize is None and device == "cpu":
        try:
            return _multiply(a, b, bias, None, fused, 1.0, 1.0, out, None)
        except ValueError:
            pass  # It takes only arrays of one floating-point type; the rest is converted or explained below.
    return _product(a, b, bias, None, fused, 1.0, 1.0, out, requantize, device)


def with_shortcut(function: Callable[..., Result]) -> Callable[..., Result]:
    """`matmul` as a built-in that skips Python's frame where it can, for the sake of small products."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return layers.matmul_shortcut(
        function, f"matmul{inspect.Signature(bare)}\n--\n\n{inspect.getdoc(function)}"
    )


def gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Out = None,
    requantize: Requantize = None,
    device: str = "cpu",
) -> Result:
    """``alpha * a @ b + beta * c``, with `matmul`'s rules for shapes and types.

    `c` broadcasts to the result, and is not read when `beta` is 0. It is written only if it is also `out`.
    """
    if requantize is None and device == "cpu":
        try:
            return _multiply(a, b, None, c, None, alpha, beta, out, None)
        except ValueError:
            pass
    return _product(a, b, None, c, None, real(alpha, "alpha"), real(beta, "beta"), out, requantize, device)


def _product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError(
            f"a has shape {a} and b {b}, but each needs at least one axis: multiply scalars with *"
        )
    depth = b[-2] if len(b) > 1 else b[0]
    if a[-1] != depth:
        hint = "; did you mean to transpose b?" if a[-1] == b[-1] else ""
        raise ValueError(
            f"a has shape {a} and b {b}: a's {a[-1]} columns do not match b's {depth} rows{hint}"
        )
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"a has shape {a} and b {b}: the batch axes {a[:-2]} and {b[:-2]} do not broadcast")
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    if first == second:
        return first
    extra = len(second) - len(first)
    pairs = list(zip((1,) * extra + first, (1,) * -extra + second, strict=True))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def _product(
    a: Any,
    b: Any,
    bias: Any,
    c: Any,
    activation: Any,
    alpha: float,
    beta: float,
    out: Any,
    requantize: Requantize,
    device: str,
) -> Result:
    chosen = gpu.select(device)
    a, a_type = operands.read_operand(a, "a", chosen)
    b, b_type = operands.read_operand(b, "b", chosen)
    operands.check_factor(a_type, "a")
    operands.check_factor(b_type, "b", b.ndim - 1 if b.ndim > 1 else None)
    shape = _product_shape(a.shape, b.shape)
    depth, columns = a.shape[-1], b.shape[-1] if b.ndim > 1 else 1
    out, target = operands.read_out(out, read_requantize(requantize))

    c_type = None
    c_is_weak = type(c) in (int, float)  # As in NumPy, a Python number does not widen the result.
    if c is not None:
        c, c_type = operands.read_operand(c, "c", chosen)
        if _broadcast(c.shape, shape) != shape:
            raise ValueError(f"c has shape {c.shape}, which does not broadcast to the result's, {shape}")
    result = operands.result_encoding(a_type, b_type, None if c_is_weak else c_type, target)
    arrays.check_size(shape, result.dtype)
    if depth * math.prod(shape) >= 2**59:
        raise ValueError(f"a has shape {a.shape} and b {b.shape}: their product is too large ever to finish")
    operands.check_out(out, shape, result.dtype, chosen)
    bias = operands.read_bias(bias, shape[-1:], a_type.quantized or b_type.quantized)
    if c_type is not None:
        c_type = operands.residual_type(c_type, result, "c")
    if beta == 0:
        c, c_type, beta = None, None, 1.0

    if result.dtype == INT32:
        operands.check_int32_epilogue(bias, activation)
        if alpha != 1 or (c is not None and beta != 1):
            raise ValueError(
                f"8-bit operands give exact int32, so alpha must be 1 and beta 0 or 1, not {alpha} and "
                f"{beta}; for a float32 result, wrap an operand as uif.Quantized(values, scale=1.0)"
            )
        operands.check_integer_sums(a_type, b_type, depth, bias, c)
    else:
        if operands.has_integer_sums(a_type, b_type):
            operands.check_integer_sums(a_type, b_type, depth)
        if bias is not None and bias.dtype == INT32:
            bias = bias.astype(FLOAT64 if result.dtype == FLOAT64 else FLOAT32)
    if c_type is not None:
        c = operands.converted(c, c_type)
    if bias is not None and b.ndim == 1:  # The result's last axis is not b's.
        bias, c, c_type = None, bias, Encoding(bias.dtype)

    if chosen is not None:
        if not operands.has_integer_sums(a_type, b_type):
            a, b = gpu.real_values(a, a_type), gpu.real_values(b, b_type)
        c = None if c_type is None else gpu.real_values(c, c_type)
        epilogue = gpu.epilogue(a_type, b_type, result, columns, bias, c, activation, alpha, beta)
        return encoded(_hip.matmul(chosen, a, b, epilogue, out), result)
    c_parameters = None if c_type is None else c_type.parameters
    types = (result.dtype, a_type.parameters, c_parameters, result.parameters, *b_type.by_channel(columns))
    return encoded(_multiply(a, b, bias, c, activation, alpha, beta, out, types), result)
