"""Binds steps straight to the CPU back end, with no graph above them."""

import numpy as np

from uif_native._backends import select
from uif_native._spec.steps import Block, Step, Tensor


def stored(value):
    """A constant, which a step reads where it lies, whatever its strides."""
    if value is None or isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    return Tensor(array.dtype, array.shape, constant=array)


def step(kind, *inputs, **parameters):
    return Step(kind, [stored(x) for x in inputs], [Tensor(np.dtype("f"), None)], parameters, "n", kind)


def bind(steps, inputs=(), outputs=None):
    return select("cpu").bind(Block(inputs, steps, steps[-1].outputs if outputs is None else outputs))


def run_step(kind, *inputs, **parameters):
    return bind([step(kind, *inputs, **parameters)]).run(())[0]


def scattered(rng, shape, dtype=np.float32):
    """Random values behind random strides: permuted, reversed, spaced out or repeated."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    kept = [1 if rng.random() < 0.3 else size for size in shape]
    memory = rng.uniform(0, 100, [kept[axis] * abs(steps[axis]) for axis in order])
    values = memory > 50 if dtype is bool else memory if np.dtype(dtype).kind == "u" else memory - 50
    array = np.asarray(values).astype(dtype).transpose(np.argsort(order))
    return np.broadcast_to(array[(*(slice(None, None, step) for step in steps), ...)], shape)
