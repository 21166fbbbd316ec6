"""The steps of training that ai.onnx.preview.training defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..._spec.types import Array
from ..graph import Value, Work
from ..registry import operator
from .host import host

_DOMAIN = "ai.onnx.preview.training"


def _optimizer(
    update: Callable[..., Sequence[Array]], states: int, tensors: Sequence[Value], outputs: int
) -> Work:
    """`tensors` has all the weights, their gradients, and each kind of state. Results lack the gradients."""
    count, rest = divmod(len(tensors), 2 + states)
    if rest or not count or outputs > count * (1 + states):
        raise ValueError(f"each weight needs {2 + states} inputs, and has {1 + states} outputs")

    def update_all(rate: Array, step: Array, *arrays: Array) -> list[Array]:
        each = (update(rate.item(), step.item(), *arrays[place::count]) for place in range(count))
        return [array for kind in zip(*each, strict=True) for array in kind]

    first, *further = [(x.dtype, None) for x in tensors[:count]] * (1 + states)
    return host(update_all, *first, further)


@operator(f"{_DOMAIN}.Adagrad", outputs=None)
def adagrad(
    rate: Value,
    step: Value,
    *tensors: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    outputs: int,
) -> Work:
    def update(rate: float, step: int, x: Array, gradient: Array, squares: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient**2
        return x - rate / (1 + step * decay_factor) * gradient / (np.sqrt(squares) + epsilon), squares

    return _optimizer(update, 1, tensors, outputs)


@operator(f"{_DOMAIN}.Momentum", choices={"mode": ("standard", "nesterov")}, outputs=None)
def momentum(
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
    outputs: int,
) -> Work:
    def update(rate: float, step: int, x: Array, gradient: Array, velocity: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if step > 0 else 1) * gradient
        return x - rate * (velocity if mode == "standard" else gradient + alpha * velocity), velocity

    return _optimizer(update, 1, tensors, outputs)


@operator(f"{_DOMAIN}.Adam", outputs=None)
def adam(
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
    outputs: int,
) -> Work:
    def update(
        rate: float, step: int, x: Array, gradient: Array, mean: Array, squares: Array
    ) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        mean, squares = alpha * mean + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient**2
        rate *= np.sqrt(1 - beta**step) / (1 - alpha**step) if step > 0 else 1
        return (1 - norm_coefficient_post) * (x - rate * mean / (np.sqrt(squares) + epsilon)), mean, squares

    return _optimizer(update, 2, tensors, outputs)
