"""Matrix products whose operands both change from call to call."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .. import _backends
from .._backends.protocol import DeviceBuffer
from .._core import layers
from .._spec.activation import NO_ACTIVATION, Activation
from .._spec.encoding import Encoding, has_integer_sums
from .._spec.layer import Epilogue
from .._spec.precision import PRECISIONS, resolve
from .._spec.product import broadcast, product_shape
from .._spec.steps import Step, Tensor
from .._spec.types import FLOAT32, FLOAT64, INT32
from . import arrays, operands
from .activations import ActivationLike, read_activation
from .arguments import choice, real
from .operands import Operand, Out, Requantize, Result
from .quantization import encoded, read_requantize

# The CPU's way for arrays of one floating-point type. Building a step would cost more than a small product.
_try_matmul = layers.try_matmul
_repeated: dict[Any, Any] = {}


def matmul(
    a: Operand,
    b: Operand,
    *,
    bias: ArrayLike | None = None,
    activation: ActivationLike = None,
    out: Out = None,
    requantize: Requantize = None,
    device: str = "cpu",
    precision: str = "default",
) -> Result:
    """``activation(a @ b + bias)``, with `numpy.matmul`'s rules for vectors, batches and broadcasting.

    `bias` has one value for each index along the result's last axis. `out` may overlap the operands.
    Floating-point operands promote as in NumPy, two 8-bit ones give exact int32, and `Quantized` ones give
    float32, or with ``requantize=(scale, zero_point, dtype)`` a `Quantized`. With ``precision="fast"``, a
    large float32 product may be as inexact as TF32.
    """
    if precision != "default":
        choice(precision, "precision", PRECISIONS)
    fused = None if activation is None else read_activation(activation)
    if requantize is None and device == "cpu":
        result = _try_matmul(a, b, bias, None, fused, 1.0, 1.0, out)
        if result is not None:
            return result
    return _any_product(
        a, b, None, out, bias, requantize, fused or NO_ACTIVATION, 1.0, 1.0, device, precision
    )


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
    precision: str = "default",
) -> Result:
    """``alpha * a @ b + beta * c``, with `matmul`'s rules for shapes and types.

    `c` broadcasts to the result, and is not read when `beta` is 0. It is written only if it is also `out`.
    """
    if precision != "default":
        choice(precision, "precision", PRECISIONS)
    if requantize is None and device == "cpu":
        result = _try_matmul(a, b, None, c, None, alpha, beta, out)
        if result is not None:
            return result
    alpha, beta = real(alpha, "alpha"), real(beta, "beta")
    return _any_product(a, b, c, out, None, requantize, NO_ACTIVATION, alpha, beta, device, precision)


def _any_product(
    a: Any, b: Any, c: Any, out: Any, bias: Any, requantize: Requantize, *options: Any
) -> Result:
    """`options` are the last of `_product`'s arguments."""
    if isinstance(a, DeviceBuffer) and bias is None and requantize is None and isinstance(options[-2], str):

        def compute(a: Any, b: Any, c: Any, out: Any) -> Result:
            return _product(a, b, c, out, None, None, *options)

        return _backends.repeat(_repeated, (options, resolve(options[-1])), compute, a, b, c, out)
    return _product(a, b, c, out, bias, requantize, *options)


def _product(
    a: Any,
    b: Any,
    c: Any,
    out: Any,
    bias: Any,
    requantize: Requantize,
    activation: Activation,
    alpha: float,
    beta: float,
    device: str,
    precision: str,
) -> Result:
    backend = _backends.select(device)
    a, a_type = operands.read_operand(a, "a", backend)
    b, b_type = operands.read_operand(b, "b", backend)
    operands.check_factor(a_type, "a")
    operands.check_factor(b_type, "b", b.ndim - 1 if b.ndim > 1 else None)
    shape = product_shape(a.shape, b.shape)
    depth = a.shape[-1]
    out, target = operands.read_out(out, read_requantize(requantize))

    c_type = None
    c_is_weak = type(c) in (int, float)  # As in NumPy, a Python number does not widen the result.
    if c is not None:
        c, c_type = operands.read_operand(c, "c", backend)
        if broadcast(c.shape, shape) != shape:
            raise ValueError(f"c has shape {c.shape}, which does not broadcast to the result's, {shape}")
    result = operands.result_encoding(a_type, b_type, None if c_is_weak else c_type, target)
    arrays.check_size(shape, result.dtype)
    if depth * math.prod(shape) >= 2**59:
        raise ValueError(f"a has shape {a.shape} and b {b.shape}: their product is too large ever to finish")
    operands.check_out(out, shape, result.dtype, backend)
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
        if has_integer_sums(a_type, b_type):
            operands.check_integer_sums(a_type, b_type, depth)
        if bias is not None and bias.dtype == INT32:
            bias = bias.astype(FLOAT64 if result.dtype == FLOAT64 else FLOAT32)
    if c_type is not None:
        c = operands.converted(c, c_type)
    if bias is not None and b.ndim == 1:  # The result's last axis is not b's.
        bias, c, c_type = None, bias, Encoding(bias.dtype)

    addend = None if c_type is None else Tensor(c_type.dtype, c.shape)
    inputs = Tensor(a_type.dtype, a.shape), Tensor(b_type.dtype, b.shape), addend
    epilogue = Epilogue(result, bias, activation, c_type, alpha, beta)
    parameters: dict[str, Any] = {"a": a_type, "b": b_type, "epilogue": epilogue}
    if resolve(precision) == "fast":
        parameters["may_round"] = True
    step = Step("matmul", inputs, (Tensor(result.dtype, shape),), parameters)
    return encoded(backend.bind_matmul(step).run((a, b, c), out), result)
