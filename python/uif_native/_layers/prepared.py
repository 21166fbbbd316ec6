"""What linear and convolution layers share: packed weights, calls, plans and pickling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import _backends
from .._backends.protocol import DeviceBuffer, LayerCall, Shortcut
from .._spec.encoding import Encoding, has_integer_sums, promote
from .._spec.layer import Epilogue, Geometry, Layer
from .._spec.plan import Plan
from .._spec.precision import PRECISIONS, algorithm_for, resolve
from .._spec.steps import Step, Tensor
from .._spec.types import FLOAT64, INT32, Shape, is_8bit, native_order
from . import arrays, operands
from .activations import read_activation
from .arguments import MAX_SIZE, PICKLE_FORMAT, choice, integer, is_sequence, pickled_fields, quote
from .operands import Operand, Out, Requantize, Result
from .quantization import encoded, read_requantize

_ALGORITHMS = ("auto", "direct", "winograd", "measure")
_REMEMBERED_CALLS = 64
_NDARRAY = np.ndarray  # Looking it up in NumPy at each call shows in a small layer's time.


class _Bound(NamedTuple):
    """All that follows from the shapes and types of a call's operands."""

    call: LayerCall
    shape: Shape  # of the result
    result: Encoding
    residual: Encoding | None


class PreparedLayer:
    """``activation(op(x) + bias + residual)``, with weights that are packed once."""

    _channels_last = False

    def _read_options(self, options: dict[str, Any]) -> tuple[Geometry, Shape, dict[str, Any]]:
        """The geometry, the weight's axes in a `Layer`'s order, and the subclass's options made plain."""
        raise NotImplementedError

    def _output_shape(self, shape: Shape) -> Shape:
        """Also checks the input's."""
        raise NotImplementedError

    def _build(self, weight: Any, bias: Any, *, single_use: bool = False, **options: Any) -> None:
        self._backend = _backends.select(options["device"])
        weight, self._weight_type = operands.read_operand(weight, "weight", self._backend)
        self._weight_shape: Shape = tuple(weight.shape)
        geometry, self._weight_order, self._options = self._read_options(options)
        encoding, channel_axis = self._weight_type, int(geometry.transposed)
        operands.check_factor(encoding, "weight", self._weight_order[channel_axis])
        if max(weight.size, *weight.shape) >= MAX_SIZE:
            raise ValueError(f"weight has shape {self._weight_shape}, which is too large for any memory")
        self._bias = operands.read_bias(bias, (geometry.out_channels,), encoding.quantized)
        if self._bias is not None:
            dtype, may_sum_exactly = native_order(self._bias.dtype), promote(encoding) is None
            self._bias = self._bias.astype(FLOAT64 if dtype == INT32 and not may_sum_exactly else dtype)
        self._activation = read_activation(options["activation"])
        self._target = target = read_requantize(options["requantize"])
        algorithm = choice(options.get("algorithm", "auto"), "algorithm", _ALGORITHMS)
        self._options.update(
            activation=options["activation"],
            requantize=target and (target.scale, target.zero_point, target.dtype.name),
            device=options["device"],
        )
        if "algorithm" in options:
            self._options["algorithm"] = algorithm
        precision = choice(
            options.get("precision", "default"), "precision", PRECISIONS
        )  # Old pickles have none.
        if precision != "default":
            self._options["precision"] = precision
        algorithm = algorithm_for(precision, algorithm)
        self._bound: dict[object, _Bound] = {}
        self._shortcuts: dict[object, Shortcut] = {}  # by the shape and type of an ndarray
        self._repeated: dict[Any, Any] = {}  # the same for device arrays

        if encoding.axis is not None:
            encoding = encoding._replace(axis=channel_axis)
        self._layer = Layer(geometry, None, encoding, algorithm, single_use, resolve(precision) == "fast")
        # The caller's array is not kept.
        self._packed = self._backend.pack(self._layer._replace(weights=weight.transpose(self._weight_order)))

    def __call__(
        self, x: Operand, *, residual: Operand | None = None, out: Out = None, requantize: Requantize = None
    ) -> Result:
        """Apply the layer. `residual` and `out` have the result's shape, and may overlap each other and `x`.

        `requantize` takes the place of the layer's own.
        """
        if type(x) is _NDARRAY and requantize is None:
            shortcut = self._shortcuts.get((x.shape, x.dtype))
            if shortcut is not None and (result := shortcut(x, residual, out)) is not None:
                return result
        elif isinstance(x, DeviceBuffer) and requantize is None:
            return _backends.repeat(self._repeated, None, self._apply, x, residual, out)
        return self._apply(x, residual, out, requantize)

    def _read_call(self, x: Any, residual: Any, out: Any, requantize: Requantize) -> tuple[Any, ...]:
        """x, the residual and out as arrays, then the encodings of x, the residual and a quantized result."""
        x, x_type = operands.read_operand(x, "x", self._backend)
        residual_type = None
        if residual is not None:
            residual, residual_type = operands.read_operand(residual, "residual", self._backend)
        out, target = operands.read_out(out, read_requantize(requantize))
        return x, residual, out, x_type, residual_type, target or self._target

    def _apply(self, x: Any, residual: Any, out: Any, requantize: Requantize = None) -> Result:
        x, residual, out, x_type, residual_type, target = self._read_call(x, residual, out, requantize)
        key = (x.shape, x_type, residual_type, target)
        is_hashable = x_type.axis is None and (residual_type is None or residual_type.axis is None)
        bound = self._bound.get(key) if is_hashable else None
        if bound is None:
            bound = self._prepare(*key)
            self._remember(key, bound)
        self._check_buffers(bound, x_type, residual, out)
        if bound.residual is not None:
            residual = operands.converted(residual, bound.residual)
        return encoded(bound.call.run((x, residual), out), bound.result)

    def _prepare(
        self,
        shape: Shape,
        x: Encoding,
        residual: Encoding | None,
        target: Encoding | None,
    ) -> _Bound:
        """Checks a call's shape and types, and binds its step."""
        operands.check_factor(x, "x")
        output_shape = self._output_shape(shape)
        result = operands.result_encoding(x, self._weight_type, residual, target)
        arrays.check_size(output_shape, result.dtype)
        if residual is not None:
            residual = operands.residual_type(residual, result, "residual")
        if result.dtype == INT32:
            operands.check_int32_epilogue(self._bias, self._activation)
        if has_integer_sums(x, self._weight_type):
            addends = [self._bias] if result.dtype == INT32 else []
            operands.check_integer_sums(x, self._weight_type, self._terms, *addends)

        parameters = {
            "weights": self._packed,
            "geometry": self._layer.geometry,
            "input": x,
            "epilogue": Epilogue(result, self._bias, self._activation, residual),
            "channels_last": self._channels_last,
        }
        inputs = Tensor(x.dtype, shape), None if residual is None else Tensor(residual.dtype, output_shape)
        step = Step("layer", inputs, (Tensor(result.dtype, output_shape),), parameters)
        return _Bound(self._backend.bind_layer(step), output_shape, result, residual)

    @property
    def _terms(self) -> int:
        """The most products in one output's sum."""
        return math.prod(self._weight_shape) // max(self._layer.geometry.out_channels, 1)

    def _remember(self, key: tuple[Shape, Encoding, Encoding | None, Encoding | None], bound: _Bound) -> None:
        if len(self._bound) >= _REMEMBERED_CALLS:
            self._bound.clear()
            self._shortcuts.clear()
        self._bound[key] = bound
        shape, x, residual, target = key
        is_plain = not x.quantized and target is None and (residual is None or residual == x == bound.result)
        if is_plain and (shortcut := bound.call.shortcut) is not None:
            self._shortcuts[shape, x.dtype] = shortcut

    def _check_buffers(self, bound: _Bound, x_type: Encoding, residual: Any, out: Any) -> None:
        if residual is not None:
            if residual.shape != bound.shape:
                raise ValueError(
                    f"residual has shape {residual.shape}, but the result has shape {bound.shape}"
                )
            if bound.result.dtype == INT32:
                operands.check_integer_sums(x_type, self._weight_type, self._terms, self._bias, residual)
        operands.check_out(out, bound.shape, bound.result.dtype, self._backend)

    def plan(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> Plan:
        """What would run on an input of this shape, and why. Its `dtype` is by default the weights'."""
        if not is_sequence(shape) or getattr(shape, "ndim", 1) != 1:
            raise TypeError(f"plan takes a shape, such as x.shape, not {quote(shape)}")
        sizes = tuple(integer(size, "shape", shape) for size in shape)
        if min(sizes, default=0) < 0:
            raise ValueError(f"a shape's sizes cannot be negative: {sizes}")
        x = Encoding(self._weight_type.dtype if dtype is None else arrays.as_dtype(dtype, "dtype"))
        if is_8bit(x.dtype):
            x = x._replace(scale=1.0)  # Then any bias and activation apply.
        return self._prepare(sizes, x, None, self._target).call.plan()

    def __repr__(self) -> str:
        kind = f"{'Quantized ' * self._weight_type.quantized}{self._weight_type.dtype}"
        options = "".join(f", {name}={value!r}" for name, value in self._options.items() if value is not None)
        channels = f"{self._layer.geometry.in_channels} -> {self._layer.geometry.out_channels}"
        bias = "no bias" if self._bias is None else "bias"
        return f"<{type(self).__name__} {channels}, {kind} weight {self._weight_shape}, {bias}{options}>"

    def __getstate__(self) -> dict[str, Any]:
        values = np.empty(self._weight_shape, self._weight_type.dtype)
        self._backend.unpack(self._packed, values.transpose(self._weight_order))
        weight = encoded(values, self._weight_type)
        return {"format": PICKLE_FORMAT, "weight": weight, "bias": self._bias, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(**pickled_fields(state, self))
