"""Ctrl-C stops a program, between its steps or within one, and the next run works."""

import signal
import time

import numpy as np
import pytest
from ops.test_interrupt import PROMPTLY, signal_soon

from uif_native._spec.steps import Tensor
from uif_native._spec.window import Window

from .support import bind, step

FLOAT32 = np.dtype(np.float32)
WIDE_ROW = np.arange(50_001, dtype=FLOAT32) % 999
RESIZE = {"coordinates": "asymmetric", "rounding": "floor", "policy": "stretch", "cubic_a": -0.75}


def many_steps(size):
    steps = [step("expand", np.float64(1), size)]
    for _ in range(2000):
        steps.append(step("arithmetic", *steps[-1].outputs, function="sqrt"))
    return steps


def one(kind, *operands, **parameters):
    """The size is its last operand."""
    return lambda size: [step(kind, *operands, size, **parameters)]


def long_window(size):
    ones = step("expand", np.float32(1), size)
    return [ones, step("pool", *ones.outputs, window=Window((200_000,)))]


def long_bag(size):
    rows = step("expand", 0, size)
    return [rows, step("bags", WIDE_ROW[None], *rows.outputs, averages=True)]


def dense_samples(size):
    """The size is the number of channels."""
    image = step("expand", np.ones((1, 1, 1, 1), FLOAT32), size)
    options = {"height": 1, "width": 1, "samples": 300, "scale": 1, "is_max": True}
    return [image, step("roi_align", *image.outputs, np.float32([[0, 0, 1, 1]]), [0], **options)]


# The steps, a size at which they take seconds, and a small one with its result.
LONG_RUNS = {
    "many steps": (many_steps, [10**6], [2], [1, 1]),
    "pool": (long_window, [1, 1, 220_000], [1, 1, 200_001], [[[1, 1]]]),
    "bag": (long_bag, [10**6], [1000], WIDE_ROW),
    "regions": (dense_samples, [1, 20_000, 1, 1], [1], [[[[1]]]]),
    "range": (lambda size: [step("range", 0, size, 1)], [4 * 10**8], [3], [0, 1, 2]),
    "pad": (one("pad", np.uint8([1, 2]), mode="wrap"), [0, 3 * 10**8], [0, 1], [1, 2, 1]),
    "nearest": (one("resize", np.uint8([7]), None, mode="nearest", **RESIZE), [3 * 10**8], [2], [7, 7]),
    "cubic": (one("resize", np.float32([7]), None, mode="cubic", **RESIZE), [5 * 10**7], [2], [7, 7]),
}


@pytest.mark.parametrize("name", LONG_RUNS)
def test_ctrl_c_stops_a_long_run(name, threads):
    make_steps, large, small, expected = LONG_RUNS[name]
    size = Tensor(np.dtype(np.int64), None)
    program = bind(make_steps(size), [size])
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler) as sent:
        program.run([np.int64(large)])
    assert time.process_time() - sent[0] < PROMPTLY * threads
    np.testing.assert_allclose(program.run([np.int64(small)])[0], expected, rtol=1e-6)


def test_what_a_host_step_raises_ends_the_run():
    def negate(x):
        if x[0] == 0:
            raise KeyboardInterrupt
        return -x

    x = Tensor(FLOAT32, None)
    first = step("arithmetic", x, x, function="add")
    program = bind([first, step("host", *first.outputs, function=negate)], [x])
    with pytest.raises(KeyboardInterrupt):
        program.run([np.float32([0])])
    assert program.run([np.float32([2])])[0].tolist() == [-4]
