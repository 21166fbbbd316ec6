"""Single layers and products on a GPU. They work out their sizes at each run."""

from collections.abc import Sequence
from typing import Any

from ..._spec.encoding import Encoding, has_integer_sums
from ..._spec.layer import Epilogue, Geometry, Placement
from ..._spec.plan import Plan
from ..._spec.product import product_shape
from ..._spec.steps import Step
from ..._spec.types import INT32, Shape, is_8bit, is_float
from . import convolution, product
from .arguments import ARRAY_TYPES
from .array import DeviceArray
from .device import Gpu
from .operation import Operation, Terms
from .transfer import AnyArray, real_values
from .weights import Vectors, Weights


def is_within_reach(x: Encoding, weight: Encoding, epilogue: Epilogue) -> bool:
    """Whether the kernels can do this arithmetic, with no operand passing through the host."""
    result, bias, activation, residual, alpha, beta = epilogue
    if any(encoding and encoding.dtype.name not in ARRAY_TYPES for encoding in (residual, result)):
        return False
    if any(encoding and encoding.axis is not None for encoding in (x, residual, result)):
        return False
    if any(factor.dtype.name not in ARRAY_TYPES or factor.dtype == INT32 for factor in (x, weight)):
        return False
    if result.dtype != INT32:
        return is_float(result.dtype) or (is_8bit(result.dtype) and result.quantized)
    return (
        has_integer_sums(x, weight)
        and all(addend is None or addend.dtype == INT32 for addend in (bias, residual))
        and activation.kind in ("none", "clamp")
        and alpha == beta == 1
    )


def _check_bias(terms: Terms, channels: int) -> None:
    bias = terms.epilogue.bias
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"a bias of shape {bias.shape} does not fit {channels} output channels")


def _padded(inputs: Sequence[Any], count: int) -> Sequence[Any]:
    """The last input is optional."""
    return inputs if len(inputs) == count else (*inputs, None)


def _on_gpu(*operands: object) -> bool:
    return any(isinstance(operand, DeviceArray) for operand in operands)


class GpuLayerCall:
    shortcut = None

    def __init__(self, gpu: Gpu, step: Step) -> None:
        parameters, self._gpu, self._step = step.parameters, gpu, step
        self._weights: Weights = parameters["weights"]
        self._geometry: Geometry = parameters["geometry"]
        self._channels_last: bool = parameters.get("channels_last", False)
        weights = self._weights
        self._terms = Terms(
            parameters["input"], weights.encoding, parameters["epilogue"], weights.vectors, weights.may_round
        )

    def place(self, shape: Shape) -> Placement:
        geometry, rank = self._geometry, len(self._geometry.window.kernel)
        has_axes = len(shape) in (rank + 1, rank + 2) if rank else len(shape) > 0
        if not has_axes or shape[-1 if self._channels_last else -rank - 1] != geometry.in_channels:
            raise ValueError(
                f"an input of shape {shape} does not fit a layer of {geometry.in_channels} input channels "
                f"and {rank} spatial axes"
            )
        placement = geometry.place(shape, self._channels_last)
        if min(placement.image, default=1) < 1 or (0 in shape[-rank - 1 :] and rank):
            raise ValueError(f"an input of shape {shape} is too small for {geometry.window}")
        return placement

    def run(self, inputs: Sequence[Any], out: "AnyArray | None" = None) -> AnyArray:
        x, residual = _padded(inputs, 2)
        geometry, terms, placement = self._geometry, self._terms, self.place(x.shape)
        _check_bias(terms, geometry.out_channels)
        weights = self._weights.stored if terms.integer_sums else self._weights.real()
        if not placement.image:
            weights = weights.T
        operation = Operation(
            self._gpu, terms, x, weights, residual, placement.shape, geometry.out_channels, out
        )
        if operation.result.size and placement.image:
            convolution.convolve(operation, geometry, placement, self._channels_last)
        elif operation.result.size:
            product.multiply(operation)
        return operation.finish(self._weights.is_callers_buffer or _on_gpu(x, residual))

    def plan(self) -> Plan:
        source = self._step.inputs[0]
        assert source is not None and source.shape is not None
        algorithm, reason = convolution.describe(self._gpu, self._geometry.groups, self._geometry.in_channels)
        return Plan(algorithm, "", reason, self._gpu.name, source.shape, self.place(source.shape).shape, ())


class GpuProductCall:
    def __init__(self, gpu: Gpu, step: Step) -> None:
        parameters, self._gpu = step.parameters, gpu
        self._terms = Terms(
            parameters["a"],
            parameters["b"],
            parameters["epilogue"],
            Vectors(gpu),
            parameters.get("may_round", False),
        )

    def run(self, inputs: Sequence[Any], out: "AnyArray | None" = None) -> AnyArray:
        a, b, c = _padded(inputs, 3)
        terms, shape, columns = self._terms, product_shape(a.shape, b.shape), b.shape[-1] if b.ndim > 1 else 1
        _check_bias(terms, columns)
        if terms.weight.axis is not None and len(terms.weight.scale) != columns:
            raise ValueError(f"b has shape {b.shape}, but {len(terms.weight.scale)} scales for its columns")
        weights = b if terms.integer_sums else real_values(b, terms.weight)
        operation = Operation(self._gpu, terms, a, weights, c, shape, columns, out)
        if operation.result.size:
            product.multiply(operation)
        return operation.finish(_on_gpu(a, b, c))
