"""The one implementation behind every convolution function and layer."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar, cast

import numpy as np

from .._backends.cpu.calls import CpuLayerCall
from .._spec.layer import Geometry
from .._spec.precision import resolve
from .._spec.types import FLOAT32, FLOAT64, Array, Shape, is_float
from . import conv_options
from .activations import Clamp, HardSigmoid, LeakyReLU
from .operands import Result
from .prepared import PreparedLayer

_OPTIONS = ("stride", "padding", "dilation", "groups", "layout", "weight_layout")
_COMMON = (*_OPTIONS, "activation", "algorithm", "requantize", "device", "precision")
_FUNCTION_OPTIONS = {False: _COMMON, True: (*_COMMON, "output_padding")}  # by whether it is transposed
_take_options = {transposed: itemgetter(*names) for transposed, names in _FUNCTION_OPTIONS.items()}
_take_arrays = itemgetter("x", "weight", "bias", "residual", "out")

# Checking a function's arguments takes longer than a small convolution on the CPU, so what the checks
# conclude is kept, as a native shortcut. No weights are kept.
_shortcuts: dict[object, Callable[..., Array | None]] = {}
_REMEMBERED_SHORTCUTS = 256


def _is_literal(value: object) -> bool:
    """Whether the value's repr says all that there is to know about it."""
    if type(value) in (tuple, list):
        return all(map(_is_literal, cast("list[object]", value)))
    return value is None or type(value) in (int, str, Clamp, HardSigmoid, LeakyReLU)


class Convolution(PreparedLayer):
    _RANK: ClassVar[int]
    _TRANSPOSED: ClassVar[bool] = False

    def _create(self, arguments: dict[str, Any]) -> None:
        """Builds a layer from its constructor's arguments, by name."""
        self._build(**{name: value for name, value in arguments.items() if name != "self"})
        geometry, encoding, algorithm = self._layer.geometry, self._layer.encoding, self._layer.algorithm
        if algorithm == "winograd":  # Refuse now, and not at the first call, if it cannot apply.
            letters, padding = self._layouts.spatial, geometry.window.padding
            sizes = dict(zip(letters, geometry.window.spans, strict=True), N=1, C=geometry.in_channels)
            if geometry.transposed and not isinstance(padding, str):
                sizes.update(zip(letters, (1 + sum(pair) for pair in padding), strict=True))
            self.plan(
                [sizes[letter] for letter in self._layouts.x],
                FLOAT64 if encoding.dtype == FLOAT64 else FLOAT32,
            )

    @classmethod
    def _apply_once(cls, arguments: dict[str, Any]) -> Result:
        """Runs a function's arguments through a layer whose plan counts the cost of preparing weights."""
        x, weight, bias, residual, out = _take_arrays(arguments)
        options = _take_options[cls._TRANSPOSED](arguments)
        key = None
        if type(x) is type(weight) is np.ndarray and (bias is None or type(bias) is np.ndarray):
            bias_type = None if bias is None else (bias.shape, bias.dtype)
            # The options' text, because 1.0 and True equal 1, and a list has no hash.
            settings = repr(options), resolve("default")
            key = cls, x.shape, x.dtype, weight.shape, weight.dtype, bias_type, settings
            shortcut = _shortcuts.get(key)
            if shortcut is not None and (result := shortcut(weight, bias, x, residual, out)) is not None:
                return result

        layer = cls.__new__(cls)
        names = _FUNCTION_OPTIONS[cls._TRANSPOSED]
        layer._build(weight, bias, single_use=True, **dict(zip(names, options, strict=True)))
        result = layer._apply(x, residual, out, None)
        has_floats = key and all(array is None or is_float(array.dtype) for array in (weight, bias))
        if has_floats and layer._shortcuts and _is_literal(options):
            (bound,) = layer._bound.values()
            if isinstance(bound.call, CpuLayerCall):
                if len(_shortcuts) >= _REMEMBERED_SHORTCUTS:
                    _shortcuts.clear()
                _shortcuts[key] = bound.call.shortcut_for_any_weights(layer._layer, layer._weight_order)
        return result

    def _read_options(self, options: dict[str, Any]) -> tuple[Geometry, Shape, dict[str, Any]]:
        self._layouts = layouts = conv_options.read_layouts(self._RANK, self._weight_shape, options)
        self._channels_last = layouts.channels_last
        geometry = conv_options.read_geometry(layouts, self._TRANSPOSED, options)
        _, stride, dilation, padding = geometry.window
        values = (stride, padding, dilation, geometry.groups, layouts.x, layouts.weight)
        plain: dict[str, Any] = dict(zip(_OPTIONS, values, strict=True))
        if geometry.transposed:
            plain["output_padding"] = geometry.output_padding
        order = ("IO" if geometry.transposed else "OI") + layouts.spatial
        return geometry, tuple(map(layouts.weight.index, order)), plain

    def _output_shape(self, shape: Shape) -> Shape:
        return conv_options.output_shape(shape, self._layer.geometry, self._layouts)
