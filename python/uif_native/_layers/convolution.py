"""The one implementation behind every convolution function and layer."""

from __future__ import annotations

import dataclasses
from operator import itemgetter
from typing import Any, ClassVar, cast

import numpy as np

from .._backends import hip as _hip
from .._core import layers
from . import arrays
from .activations import Clamp, HardSigmoid, LeakyReLU
from .arrays import FLOAT32, FLOAT64, Shape
from .geometry import Geometry, Placement
from .layer import Filters, Layer
from .operands import Result

_OPTIONS = ("stride", "padding", "dilation", "groups", "layout", "weight_layout")
_COMMON = (*_OPTIONS, "activation", "algorithm", "requantize", "device")
_FUNCTION_OPTIONS = {False: _COMMON, True: (*_COMMON, "output_padding")}  # by whether it is transposed
_take_options = {transposed: itemgetter(*names) for transposed, names in _FUNCTION_OPTIONS.items()}
_take_arrays = itemgetter("x", "weight", "bias", "residual", "out")

# Checking a function's arguments takes longer than a small convolution, so what the checks conclude is kept:
# the filters, and the arguments that make the native layer and its call. No weights are kept.
_recipes: dict[object, tuple[Filters, tuple[Any, ...], tuple[Any, ...]]] = {}
_REMEMBERED_RECIPES = 256


def _is_literal(value: object) -> bool:
    """Whether the value's repr says all that there is to know about it."""
    if type(value) in (tuple, list):
        return all(map(_is_literal, cast("list[object]", value)))
    return value is None or type(value) in (int, str, Clamp, HardSigmoid, LeakyReLU)


class Convolution(Layer):
    _RANK: ClassVar[int]
    _TRANSPOSED: ClassVar[bool] = False

    def _create(self, arguments: dict[str, Any]) -> None:
        """Builds a layer from its constructor's arguments, by name."""
        self._build(**{name: value for name, value in arguments.items() if name != "self"})
        if self._algorithm == "winograd":  # Refuse now, and not at the first call, if it cannot apply.
            geometry = self._geometry
            sizes = dict(zip(geometry.letters, geometry.spans, strict=True), N=1, C=geometry.in_channels)
            if geometry.transposed and not isinstance(geometry.padding, str):
                sizes.update(zip(geometry.letters, (1 + sum(pair) for pair in geometry.padding), strict=True))
            dtype = FLOAT64 if self._weight_type.dtype == FLOAT64 else FLOAT32
            self.plan([sizes[letter] for letter in geometry.layout], dtype)

    @classmethod
    def _apply_once(cls, arguments: dict[str, Any]) -> Result:
        """Runs a function's arguments through a layer whose plan counts the cost of preparing weights."""
        x, weight, bias, residual, out = _take_arrays(arguments)
        options = _take_options[cls._TRANSPOSED](arguments)
        key = None
        if type(x) is type(weight) is np.ndarray and (bias is None or type(bias) is np.ndarray):
            bias_type = None if bias is None else (bias.shape, bias.dtype)
            # The options' text, because 1.0 and True equal 1, and a list has no hash.
            key = cls, x.shape, x.dtype, weight.shape, weight.dtype, bias_type, repr(options)
            if (recipe := _recipes.get(key)) is not None:
                filters, layer_options, call_arguments = recipe
                native = layers.make_layer(filters.native_view(weight), None, None, *layer_options)
                try:
                    return layers.run_call(
                        layers.prepare_call(native, bias, *call_arguments), x, residual, out
                    )
                except ValueError:
                    pass  # The residual or `out` needs converting or explaining.

        layer = cls.__new__(cls)
        names = _FUNCTION_OPTIONS[cls._TRANSPOSED]
        layer._build(weight, bias, single_use=True, **dict(zip(names, options, strict=True)))
        result = layer._apply(x, residual, out, None)
        is_float = key and all(array is None or arrays.is_float(array.dtype) for array in (weight, bias))
        if is_float and layer._plain_calls and _is_literal(options):
            if len(_recipes) >= _REMEMBERED_RECIPES:
                _recipes.clear()
            (call,) = layer._calls.values()
            _recipes[key] = layer._filters, layer._native_options(True), call.arguments
        return result

    def _read_options(self, weight_shape: Shape, options: dict[str, Any]) -> tuple[Filters, dict[str, Any]]:
        self._geometry = geometry = Geometry.read(self._RANK, self._TRANSPOSED, weight_shape, options)
        first, last = "IO" if geometry.transposed else "OI"
        position = geometry.weight_layout.index
        filters = Filters(
            geometry.in_channels,
            geometry.out_channels,
            position("O"),
            tuple(map(position, first + geometry.letters + last)),
            geometry.groups,
            geometry.stride,
            geometry.dilation,
            geometry.transposed,
        )
        names = _OPTIONS + ("output_padding",) * geometry.transposed
        return filters, {name: getattr(geometry, name) for name in names}

    def _place(self, shape: Shape) -> Placement:
        return self._geometry.place(shape)

    def _gpu_view(self, weight: Any) -> Any:
        first, *kernel, last = self._filters.order
        return weight.transpose(first, last, *kernel)

    def _run_on_gpu(
        self, x: Any, weight: Any, placement: Placement, epilogue: _hip.Epilogue, out: Any
    ) -> Any:
        assert self._gpu is not None
        geometry, shape = self._geometry, placement.output_shape
        output_size = shape[-self._RANK - 1 : -1] if geometry.channels_last else shape[-self._RANK :]
        launch = _hip.Geometry(
            geometry.stride,
            geometry.dilation,
            placement.padding_before,
            output_size,
            geometry.groups,
            geometry.channels_last,
            geometry.transposed,
        )
        if x.ndim == self._RANK + 2:
            return _hip.convolve(self._gpu, x, weight, launch, epilogue, out)
        if epilogue.residual is not None:
            epilogue = dataclasses.replace(epilogue, residual=epilogue.residual[None])
        result = _hip.convolve(
            self._gpu, x[None], weight, launch, epilogue, None if out is None else out[None]
        )
        return result[0] if out is None else out
