"""What linear and convolution layers share: packed weights, calls, plans and pickling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._backends import hip as _hip
from .._core import layers
from .._runtime import variant
from . import arrays, gpu, operands
from .activations import read_activation
from .arguments import PICKLE_FORMAT, choice, integer, is_sequence, pickled_fields, quote
from .arrays import FLOAT64, INT32, Array, Shape
from .geometry import MAX_SIZE, Placement
from .operands import Operand, Out, Requantize, Result
from .plan import Plan
from .quantization import Encoding, encoded, read_requantize

_ALGORITHMS = ("auto", "direct", "winograd", "measure")
_REMEMBERED_CALLS = 64
_run_call = layers.run_call


class Filters(NamedTuple):
    """How a layer reads its weights."""

    in_channels: int
    out_channels: int
    channel_axis: int  # of the output channels
    # The weights' axes as (O, *kernel, I / groups), or as (I, *kernel, O / groups) when transposed.
    order: Shape
    groups: int = 1
    stride: Shape = ()
    dilation: Shape = ()
    transposed: bool = False

    def native_view(self, weight: Array) -> Array:
        return weight.transpose(self.order)[(slice(None),) + (None,) * (5 - weight.ndim)]


class _Call(NamedTuple):
    """All that follows from the shapes and types of a call's operands."""

    placement: Placement
    result: Encoding
    residual: Encoding | None
    native: Any = None  # None on a GPU
    arguments: tuple[Any, ...] = ()  # that made `native`, after the layer


def _in_3d(sizes: Shape, filler: int) -> Shape:
    return (filler,) * (3 - len(sizes)) + sizes


class Layer:
    """``activation(op(x) + bias + residual)``, with weights that are packed once."""

    def _read_options(self, weight_shape: Shape, options: dict[str, Any]) -> tuple[Filters, dict[str, Any]]:
        """The filters, and the subclass's own options in their plain forms."""
        raise NotImplementedError

    def _place(self, shape: Shape) -> Placement:
        raise NotImplementedError

    def _gpu_view(self, weight: Any) -> Any:
        raise NotImplementedError

    def _run_on_gpu(
        self, x: Any, weight: Any, placement: Placement, epilogue: _hip.Epilogue, out: Any
    ) -> Any:
        raise NotImplementedError

    def _build(self, weight: Any, bias: Any, *, single_use: bool = False, **options: Any) -> None:
        self._gpu = gpu.select(options["device"])
        weight, self._weight_type = operands.read_operand(weight, "weight", self._gpu)
        self._weight_shape: Shape = tuple(weight.shape)
        self._filters, self._options = self._read_options(self._weight_shape, options)
        operands.check_factor(self._weight_type, "weight", self._filters.channel_axis)
        if max(weight.size, *weight.shape) >= MAX_SIZE:
            raise ValueError(f"weight has shape {self._weight_shape}, which is too large for any memory")
        self._bias = operands.read_bias(bias, (self._filters.out_channels,), self._weight_type.quantized)
        if self._bias is not None:
            dtype = arrays.native_order(self._bias.dtype)
            may_sum_exactly = operands.promote(self._weight_type) is None
            self._bias = self._bias.astype(FLOAT64 if dtype == INT32 and not may_sum_exactly else dtype)
        self._activation = read_activation(options["activation"])
        self._target = target = read_requantize(options["requantize"])
        self._algorithm = choice(options.get("algorithm", "auto"), "algorithm", _ALGORITHMS)
        self._options.update(
            activation=options["activation"],
            requantize=target and (target.scale, target.zero_point, target.dtype.name),
            device=options["device"],
        )
        if "algorithm" in options:
            self._options["algorithm"] = self._algorithm
        self._calls: dict[object, _Call] = {}
        self._plain_calls: dict[object, Any] = {}  # native calls, by the shape and type of an ndarray

        if self._gpu is not None:
            if self._algorithm not in ("auto", "direct"):
                raise ValueError(
                    f'algorithm="{self._algorithm}" is for the CPU: use "auto" on {self._gpu.name}'
                )
            self._gpu_weights: dict[bool, Any] = {}  # by whether they are dequantized
            self._gpu_vectors = None if single_use else gpu.Vectors(self._gpu)
            if single_use:
                self._borrowed_weight = weight
                return
        self._native = self._pack(arrays.on_host(weight), single_use)
        if self._gpu is not None:
            self._gpu_weights[False] = _hip.Weights(self._gpu, self._gpu_view(weight))

    def _pack(self, weight: Array, single_use: bool) -> Any:
        scales, zero_points = self._weight_type.by_channel(self._filters.out_channels)
        options = self._native_options(single_use)
        return layers.make_layer(self._filters.native_view(weight), scales, zero_points, *options)

    def _native_options(self, single_use: bool) -> tuple[Any, ...]:
        filters = self._filters
        return (
            filters.groups,
            _in_3d(filters.stride, 1),
            _in_3d(filters.dilation, 1),
            filters.transposed,
            self._algorithm,
            single_use,
        )

    def _read_weights(self) -> Array:
        weight = np.empty(self._weight_shape, self._weight_type.dtype)
        layers.read_weights(self._native, self._filters.native_view(weight))
        return weight

    def __call__(
        self, x: Operand, *, residual: Operand | None = None, out: Out = None, requantize: Requantize = None
    ) -> Result:
        """Apply the layer. `residual` and `out` have the result's shape, and may overlap each other and `x`.

        `requantize` takes the place of the layer's own.
        """
        if type(x) is np.ndarray and requantize is None:
            native = self._plain_calls.get((x.shape, x.dtype))
            if native is not None:
                try:
                    return _run_call(native, x, residual, out)
                except ValueError:
                    pass  # The residual or `out` needs converting or explaining.
        return self._apply(x, residual, out, requantize)

    def _read_call(self, x: Any, residual: Any, out: Any, requantize: Requantize) -> tuple[Any, ...]:
        """x, the residual and out as arrays, then the encodings of x, the residual and a quantized result."""
        x, x_type = operands.read_operand(x, "x", self._gpu)
        residual_type = None
        if residual is not None:
            residual, residual_type = operands.read_operand(residual, "residual", self._gpu)
        out, target = operands.read_out(out, read_requantize(requantize))
        return x, residual, out, x_type, residual_type, target or self._target

    def _apply(self, x: Any, residual: Any, out: Any, requantize: Requantize) -> Result:
        x, residual, out, x_type, residual_type, target = self._read_call(x, residual, out, requantize)
        key = (x.shape, x_type, residual_type, target)
        is_hashable = x_type.axis is None and (residual_type is None or residual_type.axis is None)
        call = self._calls.get(key) if is_hashable else None
        if call is None:
            call = self._prepare(*key)
            self._remember(key, call)
        self._check_buffers(call, x_type, residual, out)
        if residual is not None and call.residual is not None:
            residual = operands.converted(residual, call.residual)
        if self._gpu is not None:
            return encoded(self._apply_on_gpu(call, x, x_type, residual, out), call.result)
        return encoded(self._apply_on_cpu(call.native, x, residual, out), call.result)

    def _apply_on_cpu(self, native: Any, x: Array, residual: Array | None, out: Array | None) -> Array:
        return _run_call(native, x, residual, out)

    def _apply_on_gpu(self, call: _Call, x: Any, x_type: Encoding, residual: Any, out: Any) -> Any:
        weight_type, integer_sums = self._weight_type, operands.has_integer_sums(x_type, self._weight_type)
        dequantized = weight_type.quantized and not integer_sums
        weight = self._gpu_weights.get(dequantized)
        if weight is None:
            single_use = hasattr(self, "_borrowed_weight")
            weight = self._borrowed_weight if single_use else self._read_weights()
            weight = self._gpu_view(gpu.real_values(weight, weight_type) if dequantized else weight)
            if not single_use and self._gpu is not None:
                weight = self._gpu_weights[dequantized] = _hip.Weights(self._gpu, weight)
        if residual is not None and call.residual is not None:
            residual = gpu.real_values(residual, call.residual)
        epilogue = gpu.epilogue(
            x_type,
            weight_type,
            call.result,
            self._filters.out_channels,
            self._bias,
            residual,
            self._activation,
            vectors=self._gpu_vectors,
        )
        return self._run_on_gpu(
            x if integer_sums else gpu.real_values(x, x_type), weight, call.placement, epilogue, out
        )

    def _prepare(
        self,
        shape: Shape,
        x: Encoding,
        residual: Encoding | None,
        target: Encoding | None,
        activate: bool = True,
    ) -> _Call:
        operands.check_factor(x, "x")
        placement = self._place(shape)
        result = operands.result_encoding(x, self._weight_type, residual, target)
        arrays.check_size(placement.output_shape, result.dtype)
        if residual is not None:
            residual = operands.residual_type(residual, result, "residual")
        if result.dtype == INT32:
            operands.check_int32_epilogue(self._bias, self._activation)
        if operands.has_integer_sums(x, self._weight_type):
            addends = [self._bias] if result.dtype == INT32 else []
            operands.check_integer_sums(x, self._weight_type, self._terms, *addends)
        if self._gpu is not None:
            return _Call(placement, result, residual)

        # A residual of a floating-point result's own type changes nothing else, so one call serves both ways.
        accepted = residual or (result if arrays.is_float(result.dtype) else None)
        arguments = (
            self._activation if activate else None,
            placement.axes,
            _in_3d(placement.padding_before, 0),
            self._native_shape(shape),
            (x.dtype, x.parameters),
            self._native_shape(placement.output_shape),
            (result.dtype, result.parameters),
            accepted and (accepted.dtype, accepted.parameters),
        )
        return _Call(
            placement, result, residual, layers.prepare_call(self._native, self._bias, *arguments), arguments
        )

    def _native_shape(self, shape: Shape) -> Shape:
        return shape

    @property
    def _terms(self) -> int:
        """The most products in one output's sum."""
        return math.prod(self._weight_shape) // max(self._filters.out_channels, 1)

    def _remember(self, key: tuple[Shape, Encoding, Encoding | None, Encoding | None], call: _Call) -> None:
        if len(self._calls) >= _REMEMBERED_CALLS:
            self._calls.clear()
            self._plain_calls.clear()
        self._calls[key] = call
        shape, x, residual, target = key
        is_plain = not x.quantized and target is None and self._target is None and self._gpu is None
        if is_plain and (residual is None or residual == x == call.result):
            self._plain_calls[shape, x.dtype] = call.native

    def _check_buffers(self, call: _Call, x_type: Encoding, residual: Any, out: Any) -> None:
        shape = call.placement.output_shape
        if residual is not None:
            if residual.shape != shape:
                raise ValueError(f"residual has shape {residual.shape}, but the result has shape {shape}")
            if call.result.dtype == INT32:
                operands.check_integer_sums(x_type, self._weight_type, self._terms, self._bias, residual)
        operands.check_out(out, shape, call.result.dtype, self._gpu)

    def _bind(
        self,
        x: Operand,
        residual: Operand | None = None,
        *,
        out: Out,
        requantize: Requantize = None,
        activate: bool = True,
        raw_sums: bool = False,
    ) -> Callable[[], object]:
        """Checks a call once, and returns a native callable that runs it on what the buffers then hold.

        With `raw_sums`, Quantized operands give their int32 sums, with zero points applied but not scales.
        """
        source, addend, result, x_type, residual_type, target = self._read_call(x, residual, out, requantize)
        if result is None or self._gpu is not None or self._native_shape(source.shape) != source.shape:
            raise ValueError("binding needs an out, a layer on the CPU, and an input of at most five axes")
        call = self._prepare(
            source.shape, x_type, residual_type, Encoding(INT32) if raw_sums else target, activate
        )
        if call.residual != residual_type:
            raise ValueError(f"a residual of type {residual_type.dtype} would have to be converted first")
        if addend is not None and addend.shape != call.placement.output_shape:
            self._check_buffers(call, x_type, addend, result)
        self._check_buffers(call, x_type, None, result)
        return partial(_run_call, call.native, source, addend, result)

    def _native_call(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """The prepared call for a plain array, to be run as part of a chain."""
        return self._prepare(shape, Encoding(dtype), None, None).native

    def plan(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> Plan:
        """What would run on an input of this shape, and why. Its `dtype` is by default the weights'."""
        if not is_sequence(shape) or getattr(shape, "ndim", 1) != 1:
            raise TypeError(f"plan takes a shape, such as x.shape, not {quote(shape)}")
        sizes = tuple(integer(size, "shape", shape) for size in shape)
        if min(sizes, default=0) < 0:
            raise ValueError(f"a shape's sizes cannot be negative: {sizes}")
        x = Encoding(self._weight_type.dtype if dtype is None else arrays.as_dtype(dtype, "dtype"))
        if arrays.is_8bit(x.dtype):
            x = x._replace(scale=1.0)  # Then any bias and activation apply.
        call = self._prepare(sizes, x, None, self._target)
        shapes = sizes, call.placement.output_shape
        if self._gpu is not None:
            algorithm, reason = _hip.describe(self._gpu, self._filters.groups, self._filters.in_channels)
            return Plan(algorithm, "", reason, self._gpu.name, *shapes, ())
        algorithm, detail, reason, candidates = layers.plan_call(call.native)
        if not self._filters.stride:
            reason = "a linear layer is one matrix product"
        return Plan(algorithm, detail, reason, variant(), *shapes, tuple(candidates))

    def __repr__(self) -> str:
        kind = f"{'Quantized ' * self._weight_type.quantized}{self._weight_type.dtype}"
        options = "".join(f", {name}={value!r}" for name, value in self._options.items() if value is not None)
        channels = f"{self._filters.in_channels} -> {self._filters.out_channels}"
        bias = "no bias" if self._bias is None else "bias"
        return f"<{type(self).__name__} {channels}, {kind} weight {self._weight_shape}, {bias}{options}>"

    def __getstate__(self) -> dict[str, Any]:
        weight = encoded(self._read_weights(), self._weight_type)
        return {"format": PICKLE_FORMAT, "weight": weight, "bias": self._bias, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(**pickled_fields(state, self))
