"""Seeded operands, and their float64 references."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .race import Array, Reference, blank, gaussian, sample_rows
from .workloads import Convolution, Product


def product_operands(shape: Product, dtype: Any = np.float32) -> tuple[Array, Array]:
    return gaussian((shape.m, shape.k), 1, dtype=dtype), gaussian((shape.k, shape.n), 2, shape.k**-0.5, dtype)


def product_reference(a: Array, b: Array) -> Reference:
    rows = sample_rows(len(a), 256)
    return Reference(rows, a[rows].astype(np.float64) @ b.astype(np.float64))


@dataclass
class Quantization:
    """What the uint8 values of a tensor stand for."""

    scale: float
    zero_point: int

    def real(self, values: Array) -> Array:
        return (values.astype(np.float32) - self.zero_point) * self.scale


@dataclass
class ConvolutionProblem:
    shape: Convolution
    x: Array  # Channels last.
    weight: Array  # (filters, channels of a group, *kernel)
    bias: Array

    @classmethod
    def of(cls, shape: Convolution) -> ConvolutionProblem:
        x = gaussian((shape.batch, *shape.size, shape.channels), 1)
        weight = gaussian(shape.weight_shape, 2, math.prod(shape.weight_shape[1:]) ** -0.5)
        return cls(shape, x, weight, gaussian((shape.filters,), 3, 0.1))

    def output(self, *, last: bool, dtype: Any = np.float32) -> Array:
        batch, size, filters = self.shape.batch, self.shape.output_size, self.shape.filters
        return blank((batch, *size, filters) if last else (batch, filters, *size), dtype)

    def reference(self, *, relu: bool = True) -> Reference:
        """The textbook sum, one filter tap at a time."""
        shape = self.shape
        rows = sample_rows(shape.pixels)
        images, *position = np.unravel_index(rows, (shape.batch, *shape.output_size))
        weight = self.weight.astype(np.float64).reshape(shape.groups, -1, *shape.weight_shape[1:])
        total = np.zeros((shape.groups, len(rows), shape.filters // shape.groups))
        for tap in np.ndindex(*shape.weight_shape[2:]):
            source = np.array(position).T * shape.stride + tap - shape.padding
            inside = ((source >= 0) & (source < shape.size)).all(axis=1, keepdims=True)
            pixels = self.x[(images, *(source * inside).T)].astype(np.float64) * inside
            taps = np.ascontiguousarray(weight[(..., *tap)].swapaxes(1, 2))
            total += pixels.reshape(len(rows), shape.groups, -1).swapaxes(0, 1) @ taps
        values = total.swapaxes(0, 1).reshape(len(rows), -1) + self.bias
        return Reference(rows, np.maximum(values, 0) if relu else values)
