"""The one implementation behind every convolution function and layer."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

from .. import _hip
from .arrays import FLOAT32, FLOAT64, Shape
from .geometry import Geometry, Placement
from .layer import Filters, Layer
from .operands import Result

_OPTIONS = ("stride", "padding", "dilation", "groups", "layout", "weight_layout")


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
    def _apply_once(cls, x: Any, residual: Any, out: Any, **arguments: Any) -> Result:
        """Runs a function's arguments through a layer whose plan counts the cost of preparing weights."""
        layer = cls.__new__(cls)
        layer._build(**arguments, single_use=True)
        return layer._apply(x, residual, out, None)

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
