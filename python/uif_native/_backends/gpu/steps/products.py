"""Layers and matrix products within a model."""

from __future__ import annotations

import math

import numpy as np

from ...._spec.activation import NO_ACTIVATION
from ...._spec.encoding import Encoding, has_integer_sums
from ...._spec.layer import Epilogue, Geometry, Layer
from ...._spec.steps import Step
from ...._spec.types import FLOAT16, FLOAT32, is_8bit
from .. import convolution
from ..array import DeviceArray
from ..calls import GpuLayerCall, GpuProductCall, is_within_reach
from ..weights import Weights
from .arithmetic import apply, by_channel
from .run import Run, channels_last, has_epsilon
from .table import is_float32, kind

_MOST_EXACT_TERMS = 2**31 // 255**2  # More could overflow an int32.


def _depth(geometry: Geometry) -> int:
    return geometry.in_channels // geometry.groups * math.prod(geometry.window.kernel)


def _takes_layer(step: Step) -> bool:
    """Lowering asks before it packs the weights, and a program asks again afterwards."""
    weights, geometry, x = (step.parameters[name] for name in ("weights", "geometry", "input"))
    if not isinstance(weights, Layer | Weights) or any(step.inputs[2:]) or len(geometry.window.kernel) > 3:
        return False
    # The kernels multiply by zeros beyond the image, where a transposed convolution has no terms at all.
    if geometry.transposed and isinstance(weights, Layer) and not np.isfinite(weights.weights).all():
        return False
    if is_8bit(x.dtype) and not (
        has_integer_sums(x, weights.encoding) and _depth(geometry) <= _MOST_EXACT_TERMS
    ):
        return False
    return is_within_reach(x, weights.encoding, step.parameters["epilogue"])


@kind("layer", "weights geometry input epilogue slopes", when=_takes_layer)
def layer(run: Run) -> DeviceArray:
    given, x, residual = run.parameters, run.input(0), run.optional(1)
    geometry, epilogue, slopes = given["geometry"], given["epilogue"], given.get("slopes")
    rank, is_half = len(geometry.window.kernel), given["weights"].encoding.dtype == FLOAT16
    narrows = (
        is_half and epilogue.result.dtype == FLOAT32 and not has_epsilon(epilogue.activation, epilogue.bias)
    )
    stored = Encoding(FLOAT16) if narrows else epilogue.result

    def call(epilogue: Epilogue) -> GpuLayerCall:
        changes = {"epilogue": epilogue, "input": Encoding(FLOAT16) if is_half else given["input"]}
        return GpuLayerCall(run.gpu, run.step._replace(parameters={**given, **changes}))

    def compute(epilogue: Epilogue, residual: DeviceArray | None) -> DeviceArray:
        result = run.empty(shape, epilogue.result.dtype, channels_last(rank + 2) if rank else None)
        call(epilogue).run([x, residual], result)
        return result

    if rank and x.ndim != rank + 2:
        raise ValueError(f"a {rank}-D kernel needs an input of {rank + 2} dimensions")
    shape = call(epilogue).place(x.shape).shape
    run.algorithm = (
        convolution.describe(run.gpu, geometry.groups, geometry.in_channels)[0] if rank else "gemm"
    )
    run.flops = (
        2.0 * math.prod(shape) * _depth(geometry) / math.prod(geometry.window.strides) ** geometry.transposed
    )
    if slopes is None and (residual is None or np.broadcast_shapes(shape, residual.shape) == shape):
        return compute(epilogue._replace(result=stored), residual)

    # The kernels have no slopes, and cannot broadcast their own sums.
    sums = compute(Epilogue(Encoding(FLOAT32), epilogue.bias), None)
    if residual is not None:
        sums = apply(run, "add", [sums, residual], FLOAT32, NO_ACTIVATION, [None, None, epilogue.residual])
    if slopes is None:
        return apply(run, "copy", [sums], stored.dtype, epilogue.activation, [stored])
    factors = by_channel(run, run.values.send(slopes), rank + 2)
    return apply(run, "prelu", [sums, factors], stored.dtype, NO_ACTIVATION, [stored])


def multiply(
    run: Run,
    a: DeviceArray,
    b: DeviceArray,
    result: DeviceArray,
    scale: float = 1,
    addend: DeviceArray | None = None,
) -> None:
    residual = None if addend is None else Encoding(addend.dtype)
    parameters = {
        "a": Encoding(a.dtype),
        "b": Encoding(b.dtype),
        "epilogue": Epilogue(Encoding(result.dtype), residual=residual, alpha=scale),
        "may_round": run.values.may_round,
    }
    GpuProductCall(run.gpu, Step("matmul", (), (), parameters)).run([a, b, addend], result)
    run.algorithm = "gemm"
    run.flops += 2.0 * result.size * a.shape[-1]


def _is_bare(step: Step) -> bool:
    return is_float32(step) and not any(step.inputs[2:])


@kind("matmul", "a b epilogue", when=_is_bare)
def matmul(run: Run) -> DeviceArray:
    result = run.empty(run.shapes[0], run.stored_type())
    multiply(run, run.input(0), run.input(1), result)
    return result
