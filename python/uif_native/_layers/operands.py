"""The rules for operands' types, which products and layers share."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._backends import dlpack
from .._backends.protocol import Backend, DeviceBuffer
from .._spec.activation import NO_ACTIVATION, Activation
from .._spec.encoding import Encoding, has_integer_sums, promote
from .._spec.types import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    DType,
    Shape,
    is_8bit,
    is_float,
    is_integer,
    native_order,
)
from . import arrays
from .arguments import quote
from .quantization import Quantized, limits

Operand: TypeAlias = "ArrayLike | Quantized | DeviceBuffer"
Out: TypeAlias = "Array | Quantized | DeviceBuffer | None"
Requantize: TypeAlias = "tuple[float, int, DTypeLike] | None"
# A NumPy array; a Quantized when requantizing; a DeviceArray when an operand is one.
Result: TypeAlias = Any

_INT32_MAX = 2**31 - 1
_EXACT_SUMS, _SCALED_SUMS = Encoding(INT32), Encoding(FLOAT32)


def read_operand(value: Any, name: str, backend: Backend | None = None) -> tuple[Any, Encoding]:
    """The values, on the host or on the back end's kind of device, and their encoding."""
    values, encoding = (value._values, value._encoding) if isinstance(value, Quantized) else (value, None)
    if type(values) is not np.ndarray:
        buffer = None if backend is None else backend.adopt(values)
        values = arrays.as_array(values, name) if buffer is None else buffer
    return values, encoding or Encoding(native_order(values.dtype))


def check_factor(encoding: Encoding, name: str, channel_axis: int | None = None) -> None:
    """For an operand that is multiplied. Weights have a `channel_axis`, that of the output's channels."""
    dtype = encoding.dtype
    if not (is_8bit(dtype) or is_float(dtype)):
        raise TypeError(
            f"{name} is {dtype}, but must be float32, float64, float16, bfloat16, int8 or uint8: "
            f"convert it, as in np.asarray({name}).astype(np.float32)"
        )
    if encoding.axis not in (None, channel_axis):
        allowed = "" if channel_axis is None else f" or along its output channels (axis={channel_axis})"
        raise ValueError(
            f"{name} is quantized along axis {encoding.axis}, but must be quantized as a whole (axis=None)"
            f"{allowed}: quantize it again, or pass {name}.dequantize()"
        )


def check_addend(encoding: Encoding, name: str) -> None:
    """For a bias or a residual."""
    if not (is_float(encoding.dtype) or is_integer(encoding.dtype)):
        raise TypeError(f"{name} is {encoding.dtype}, but must hold real numbers: convert it with .astype()")
    if encoding.axis is not None:
        check_factor(encoding, name)


def read_bias(value: Any, shape: Shape, quantized: bool) -> Array | None:
    """On the host, as floats or as int32. Other integers become whichever of those holds them."""
    if value is None:
        return None
    bias = arrays.on_host(arrays.as_any_array(value, "bias"))
    check_addend(Encoding(bias.dtype), "bias")
    if bias.shape != shape:
        raise ValueError(
            f"bias has shape {bias.shape}, but must have shape {shape}: one value an output channel"
        )
    if is_float(bias.dtype):
        return bias
    if quantized and bias.dtype == INT32:
        raise TypeError(
            "an int32 bias has no scale of its own, and beside Quantized operands it is ambiguous: pass real "
            "numbers, such as (bias * x.scale * weight.scale).astype(np.float32)"
        )
    return bias.astype(INT32 if magnitude(bias) <= _INT32_MAX else FLOAT64)


def result_encoding(
    x: Encoding, weight: Encoding, residual: Encoding | None, target: Encoding | None
) -> Encoding:
    if target is not None:
        return target
    if has_integer_sums(x, weight):
        return _SCALED_SUMS if x.quantized or weight.quantized else _EXACT_SUMS
    return Encoding(promote(x, weight, residual or x) or FLOAT32)


def magnitude(array: Array | None) -> int:
    return 0 if array is None or array.size == 0 else max(-int(array.min()), int(array.max()))


def _largest_value(encoding: Encoding) -> int:
    low, high = limits(encoding.dtype)
    if encoding.axis is None:
        return int(max(encoding.zero_point - low, high - encoding.zero_point))
    return max(magnitude(encoding.zero_point - low), magnitude(high - encoding.zero_point))


def check_integer_sums(x: Encoding, weight: Encoding, terms: int, *addends: Any) -> None:
    """Refuses a sum of 8-bit products and int32 addends that could overflow int32."""
    product = max(_largest_value(x) * _largest_value(weight), 1)
    added = 0
    for addend in addends:
        if isinstance(addend, np.ndarray):
            added += magnitude(addend)
    if terms * product + added > _INT32_MAX:
        besides = f", with a bias or residual of up to {added}," if added else ""
        raise ValueError(
            f"a sum of {terms} products of {x.dtype} and {weight.dtype}{besides} could overflow int32; "
            f"at most {max(_INT32_MAX - added, 0) // product} are safe: split the sum, or convert to float32"
        )


def check_int32_epilogue(bias: Array | None, activation: Activation) -> None:
    fix = "for a float32 result, wrap an operand as uif.Quantized(values, scale=1.0)"
    if bias is not None and bias.dtype != INT32:
        raise TypeError(
            f"8-bit operands give int32, so bias must hold integers that fit, not {bias.dtype}; {fix}"
        )
    if activation == NO_ACTIVATION:
        return
    if activation.kind != "clamp" or not all(math.isinf(end) or end == int(end) for end in activation[1:]):
        raise ValueError(
            "8-bit operands give int32, so the activation must be ReLU, ReLU6 or a Clamp to whole numbers, "
            f"not {activation.kind}{activation[1:] if activation.kind == 'clamp' else ''}; {fix}"
        )


def residual_type(residual: Encoding, result: Encoding, name: str) -> Encoding:
    """How the kernels need a residual to be encoded."""
    check_addend(residual, name)
    is_plain_integer = is_integer(residual.dtype) and not residual.quantized
    if result.dtype == INT32:
        if not is_plain_integer:
            given = "a Quantized" if residual.quantized else residual.dtype
            raise TypeError(f"8-bit operands give int32, so {name} must hold integers, not {given}")
        return result
    if is_plain_integer and not is_8bit(residual.dtype):
        return Encoding(FLOAT64 if result.dtype == FLOAT64 else FLOAT32)
    return residual


def converted(values: Any, encoding: Encoding) -> Any:
    if native_order(values.dtype) == encoding.dtype:
        return values
    return arrays.on_host(values).astype(encoding.dtype)


def read_out(out: Any, target: Encoding | None) -> tuple[Any, Encoding | None]:
    """The array to write, and how to quantize the result: a Quantized `out` says that too."""
    if not isinstance(out, Quantized):
        return out, target
    check_factor(out._encoding, "out")
    if target not in (None, out._encoding):
        raise ValueError(f"out is {out!r}, but requantize asks for {encoding_text(target)}")
    return out._values, out._encoding


def encoding_text(encoding: Any) -> str:
    return f"({encoding.scale:.7g}, {encoding.zero_point}, '{encoding.dtype}')"


def check_out(out: Any, shape: Shape, dtype: DType, backend: Backend) -> None:
    if out is None:
        return
    if not isinstance(out, np.ndarray):
        if not isinstance(out, DeviceBuffer):
            fix = "; for a ROCm tensor, pass uif.to_device(out)" * (dlpack.device_type(out) == dlpack.ROCM)
            raise TypeError(f"out must be a NumPy array, not the {type(out).__name__} {quote(out)}{fix}")
        if backend.adopt(out) is None:
            raise TypeError(
                f"out is on {out.device}, and this call is on the CPU: pass device={out.device!r}"
            )
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if native_order(out.dtype) != dtype:
        raise TypeError(f"out is {out.dtype}, but the result is {dtype}: pass an out of that type")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"out, of shape {shape}, is read-only: pass a writeable array")
