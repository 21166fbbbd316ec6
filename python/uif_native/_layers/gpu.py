"""Hands checked operations to the HIP back end."""

from __future__ import annotations

from typing import Any

from .._backends import hip as _hip
from .activations import Activation
from .arrays import FLOAT32, FLOAT64, Array, as_any_array, on_host
from .operands import has_integer_sums, promote
from .quantization import Encoding, Quantized, encoded


def select(device: str) -> _hip.Gpu | None:
    """The GPU that `device` names, or None for the CPU."""
    return None if isinstance(device, str) and device == "cpu" else _hip.select(device)


def to_device(x: Any, device: str = "hip") -> Any:
    """Puts an array on a GPU, where operations leave their results until `.numpy()`.

    An array that is already there, ours or a ROCm tensor of another library, is shared and not copied. A
    `Quantized` gives a `Quantized` with its values on the GPU. With `device="cpu"`, or `"auto"` and no usable
    GPU, the result is on the host.
    """
    if isinstance(x, Quantized):
        return encoded(to_device(x.values, device), x._encoding)
    gpu, array = select(device), as_any_array(x, "x")
    if gpu is None:
        return on_host(array)
    if isinstance(array, _hip.DeviceArray) and (array.device == gpu.name or ":" not in device):
        return array
    return _hip.upload(gpu, on_host(array), array.dtype)


def real_values(values: Any, encoding: Encoding) -> Any:
    """The device kernels dequantize only a pair of 8-bit factors, so other operands are dequantized here."""
    if encoding.parameters and encoding.axis is None and isinstance(values, _hip.DeviceArray):
        return _hip.dequantize(values, *encoding.parameters)
    return encoded(values, encoding).dequantize() if encoding.quantized else values


class Vectors:
    """A layer's bias, scales and zero points, each sent to its GPU once."""

    def __init__(self, gpu: _hip.Gpu) -> None:
        self._gpu = gpu
        self._sent: dict[str, _hip.Weights] = {}

    def resident(self, name: str, values: Array) -> _hip.Weights:
        if name not in self._sent:
            narrow = values.astype(FLOAT32) if values.dtype == FLOAT64 else values
            self._sent[name] = _hip.Weights(self._gpu, narrow)
        return self._sent[name]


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
    vectors: Vectors | None = None,
) -> _hip.Epilogue:
    def kept(name: str, values: Any) -> Any:
        return values if values is None or vectors is None else vectors.resident(name, values)

    scaling: dict[str, Any] = {}
    if has_integer_sums(x, weight):
        operand_dtype = x.dtype
        alpha *= x.scale or 1
        scale, zero_point = weight.scale, weight.zero_point
        if weight.axis is not None:
            scales, zero_points = weight.by_channel(channels)
            # Without zero points, the kernels need not sum their operands.
            scale, zero_point = kept("scale", scales), kept("zero", zero_points) if zero_point.any() else 0
        scaling = {"scale": scale, "input_zero_point": x.zero_point, "weight_zero_point": zero_point}
    else:
        operand_dtype = promote(x, weight) or FLOAT32
    return _hip.Epilogue(
        operand_dtype,
        result.dtype,
        bias=kept("bias", bias),
        residual=residual,
        activation=activation or Activation("none"),
        alpha=alpha,
        beta=beta,
        requantize=result.parameters,
        **scaling,
    )
