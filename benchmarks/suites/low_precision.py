"""int8 and half precision, against our own float32 and against ONNX Runtime's int8."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import uif_native as uif

from .. import peers
from ..job import OURS, Result, Settings
from ..problems import ConvolutionProblem, Quantization, product_operands, product_reference
from ..race import Array, Contestant, Reference, aligned, blank, race
from ..workloads import Convolution, Product
from .convolutions import make_layer, prepare

FLOAT32 = f"{OURS} float32"
HALVES: dict[str, Any] = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
INPUT_SCALE, INPUT_ZERO_POINT = 1 / 32, 128


@dataclass
class _Int8Layer:
    """uint8 activations and int8 weights with a scale for each output channel, as quantizers write them."""

    x: Array
    weight: Array  # Output channels first.
    weight_scale: Array

    @classmethod
    def of(cls, x: Array, weight: Array, *, uniform: bool) -> _Int8Layer:
        if uniform:
            weight = (np.random.default_rng(2).uniform(-2, 2, weight.shape) * weight.std()).astype(np.float32)
        scale = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True) / 127
        values = np.clip(np.rint(x / INPUT_SCALE) + INPUT_ZERO_POINT, 0, 255)
        return cls(aligned(values, np.uint8), aligned(np.rint(weight / scale), np.int8), scale)

    def real_x(self) -> Array:
        return aligned((self.x.astype(np.float32) - INPUT_ZERO_POINT) * INPUT_SCALE)

    def real_weight(self) -> Array:
        return aligned(self.weight * self.weight_scale)

    def our_weight(self) -> uif.Quantized:
        return uif.Quantized(self.weight, self.weight_scale.ravel(), np.zeros(len(self.weight), np.int8), 0)

    def contestant(self, make: Callable[..., Any], out: Array, output: Quantization) -> Contestant:
        layer = make(weight=self.our_weight())
        x = uif.Quantized(self.x, INPUT_SCALE, INPUT_ZERO_POINT)
        call = partial(layer, x, out=out, requantize=(output.scale, output.zero_point, "uint8"))
        return Contestant(OURS, call, lambda _: output.real(out), tolerance=0.51 / 127)  # Half a step.


def _covering(reference: Reference) -> Quantization:
    return Quantization(float(np.abs(reference.values).max()) / 127, 128)


def _inexact(contestant: Contestant) -> Contestant:
    """Without VNNI, ONNX Runtime's sums saturate. This still tells its answer from a wrong set-up's."""
    return replace(contestant, tolerance=0.5)


def int8_linear(text: str, settings: Settings, *, uniform: bool = False) -> Result:
    shape = Product.parse(text)
    x, weight = product_operands(shape)
    data = _Int8Layer.of(x, weight.T, uniform=uniform)
    x, weight = data.real_x(), data.real_weight()
    reference = product_reference(x, weight.T)
    output, size = _covering(reference), (shape.m, shape.n)
    contestants = [
        data.contestant(uif.Linear, blank(size, np.uint8), output),
        Contestant(FLOAT32, partial(uif.Linear(weight), x, out=blank(size))),
    ]
    for peer in peers.among(["onnxruntime"], settings):
        scales = (Quantization(INPUT_SCALE, INPUT_ZERO_POINT), data.weight_scale.ravel(), output)
        contestants.append(_inexact(peer.int8_linear(data.x, data.weight.T, scales, settings.threads)))
    return Result(seconds=race(contestants, reference, settings), flops=shape.flops)


def int8_convolution(text: str, settings: Settings, *, uniform: bool = False) -> Result:
    problem = ConvolutionProblem.of(Convolution.parse(text))
    data = _Int8Layer.of(problem.x, problem.weight, uniform=uniform)
    problem = replace(problem, x=data.real_x(), weight=data.real_weight())
    reference = problem.reference()
    output = Quantization(float(reference.values.max()) / 255, 0)  # A zero point of 0 is a ReLU.
    contestants = [
        data.contestant(partial(make_layer, problem), problem.output(last=True, dtype=np.uint8), output),
        replace(prepare(problem)[0], name=FLOAT32),
    ]
    for peer in peers.among(["onnxruntime"], settings):
        scales = (Quantization(INPUT_SCALE, INPUT_ZERO_POINT), data.weight_scale.ravel(), output)
        integers = replace(problem, x=data.x, weight=data.weight)
        contestants.append(_inexact(peer.int8_convolution(integers, scales, settings.threads)))
    seconds = race(contestants, reference, settings)
    return Result(seconds=seconds, flops=problem.shape.flops)


def int8_uniform(text: str, settings: Settings) -> Result:
    """Weights spread evenly over int8's range, which AVX2 multiplies more slowly than bell-shaped ones."""
    return (int8_convolution if ":" in text else int8_linear)(text, settings, uniform=True)


def half_matmul(text: str, settings: Settings) -> Result:
    shape = Product.parse(text)
    # Multiples of 1/16 are exact in every type here, so one reference serves them all.
    a, b = product_operands(shape)
    a, b = np.rint(a * 16) / 16, np.rint(b * math.sqrt(shape.k) * 16) / 16
    contestants = []
    for name, dtype in {**HALVES, "float32": np.float32}.items():
        call = partial(uif.matmul, aligned(a, dtype), aligned(b, dtype), out=blank((shape.m, shape.n), dtype))
        tolerance = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 1e-5}[name]  # One rounding.
        contestants.append(
            Contestant(f"{OURS} {name}", call, partial(np.asarray, dtype=np.float32), tolerance)
        )
    seconds = race(contestants, product_reference(a, b), settings)
    return Result(seconds=seconds, flops=shape.flops)


def small_weights(text: str, settings: Settings) -> Result:
    """float32 input and weights that are kept small, where reading the weights takes the time."""
    shape = Product.parse(text)
    x, weight = product_operands(shape)
    integers = np.clip(np.rint(weight.T * math.sqrt(shape.k) * 32), -127, 127)
    weights: dict[str, Any] = {
        name: aligned(integers / 32, dtype) for name, dtype in {**HALVES, "float32": np.float32}.items()
    }
    contestants = [
        Contestant(f"{OURS} {name}", partial(uif.Linear(values), x, out=blank((shape.m, shape.n))))
        for name, values in {"int8": uif.Quantized(aligned(integers, np.int8), 1 / 32, 0), **weights}.items()
    ]
    seconds = race(contestants, product_reference(x, integers.T / 32), settings)
    return Result(seconds=seconds, flops=shape.flops)
