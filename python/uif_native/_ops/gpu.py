"""Hands checked operations to the HIP back end."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _hip
from .activations import Activation
from .arrays import FLOAT32, Array
from .operands import has_integer_sums, promote
from .quantization import Encoding, encoded


def select(device: str) -> _hip.Gpu | None:
    """The GPU that `device` names, or None for the CPU."""
    return None if isinstance(device, str) and device == "cpu" else _hip.select(device)


def real_values(values: Any, encoding: Encoding) -> Any:
    """The device kernels dequantize only a pair of 8-bit factors, so other operands are dequantized here."""
    if encoding.parameters and encoding.axis is None and isinstance(values, _hip.DeviceArray):
        return _hip.dequantize(values, *encoding.parameters)
    return encoded(values, encoding).dequantize() if encoding.quantized else values


def epilogue(
    x: Encoding,
    weight: Encoding,
    result: Encoding,
    channels: int,
    bias: Array | None,
    residual: Any,
    activation: Activation | None,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> _hip.Epilogue:
    scaling: dict[str, Any] = {}
    if has_integer_sums(x, weight):
        operand_dtype = x.dtype
        scales, zero_points = weight.by_channel(channels)
        if promote(x, weight) is not None or result.quantized:
            scale = np.float32(x.scale or 1)
            scaling = {
                "scale": scale if scales is None else scale * scales,
                "input_zero_point": x.zero_point,
                "weight_zero_point": 0 if zero_points is None else zero_points,
            }
    else:
        operand_dtype = promote(x, weight) or FLOAT32
    return _hip.Epilogue(
        operand_dtype,
        result.dtype,
        bias=bias,
        residual=residual,
        activation=activation or Activation("none"),
        alpha=alpha,
        beta=beta,
        requantize=result.parameters,
        **scaling,
    )
