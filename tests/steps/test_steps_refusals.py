"""A program checks all that memory safety needs for itself, whatever the graph above it lets through."""

import re

import numpy as np
import pytest

from uif_native._backends.cpu import program as binding
from uif_native._spec.encoding import Encoding
from uif_native._spec.steps import Tensor
from uif_native._spec.window import Window

from .support import bind, run_step, step


def floats(*shape):
    return np.zeros(shape, np.float32)


IMAGE, ROW, BYTES = floats(1, 2, 4), floats(2), np.zeros(2, np.uint8)
RESIZE = {
    "mode": "cubic",
    "coordinates": "asymmetric",
    "rounding": "floor",
    "policy": "stretch",
    "cubic_a": 0,
}
REFUSALS = {
    "no step of the kind 'guess'": ("guess", [], {}),
    "do not broadcast": ("arithmetic", [floats(3), floats(4)], {"function": "add"}),
    "one type, not int32 and float32": ("concat", [np.zeros(2, np.int32), ROW], {"axis": 0}),
    "needs float32, not uint8": ("formula", [BYTES], {"formula": "elu"}),
    "input 0 is missing": ("softmax", [None], {"axis": 0}),
    "cannot be 'versine'": ("arithmetic", [ROW], {"function": "versine"}),
    "missing, or of the wrong kind": ("softmax", [ROW], {"axis": "last"}),
    "a scale of 0": ("pool", [IMAGE], {"input": Encoding(BYTES.dtype, 0.0, 0)}),
    "must hold 256 bytes": ("look_up", [BYTES], {"table": np.zeros(255, np.uint8)}),
    "[0] must be 1 numbers": ("pool", [IMAGE], {"window": Window((1,), (0,), (1,))}),
    "[1, 1] must be 1 numbers": ("pool", [IMAGE], {"window": Window((1,), (1, 1), (1,))}),
    "index 4 is out of range for axis 2": ("gather", [IMAGE, [0, 4]], {"axis": 2}),
    "index -3 is out of range for axis 1": ("scatter_at", [IMAGE, [[0, -3]], floats(1, 4)], {}),
    "the updates must have the shape [1, 4]": ("scatter_at", [IMAGE, [[0, 0]], floats(1, 3)], {}),
    "axis 3 is out of range": ("reduce", [IMAGE, [3]], {"reduction": "mean"}),
    "axis 0 is empty": ("pad", [floats(0), [1, 1]], {"mode": "edge"}),
    "names an axis twice": ("pad", [ROW, [1, 2, 1, 2], None, [0, -1]], {"mode": "edge"}),
    "[3, 2] does not broadcast to [2]": ("dequantize", [BYTES, floats(3, 2)], {"axis": 0}),
    "[2] and [1, 3] do not broadcast": ("layer_norm", [floats(2, 3), ROW], {"axis": 1, "epsilon": 0}),
    "num_groups=0 does not divide 2": ("group_norm", [IMAGE, ROW, ROW], {"groups": 0, "epsilon": 0}),
    "cannot reshape": ("reshape", [floats(0), [2**62, 4, 0]], {"allow_zero": True}),
    "64 dimensions": ("reshape", [floats(1), [1] * 65], {}),
    "a step of 0": ("range", [0, 5, 0], {}),
    "has no end": ("range", [-(2**63), 2**63 - 1, 1], {}),
    "even for an empty array": ("transpose", [np.empty((0, 2**62), np.int8)], {}),
    "1, 1, ...] must have 1 entries": ("tile", [ROW, [1] * 10**4], {}),
    "has a negative size": ("resize", [IMAGE, None, [1, -2, 4]], RESIZE | {"policy": "not_smaller"}),
    "inner sizes differ": ("matmul", [IMAGE, IMAGE], {}),
    "must be plain data": ("transpose", [np.array([1], object)], {}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_step_is_refused(message):
    kind, inputs, parameters = REFUSALS[message]
    with pytest.raises(ValueError, match=re.escape(message)):
        run_step(kind, *inputs, **parameters)


def test_tables_and_live_tensors_count_against_the_machine_s_memory(monkeypatch):
    monkeypatch.setattr(binding, "memory_size", lambda: 10**6)
    with pytest.raises(ValueError, match=r"needs 0\.0048 GB"):
        run_step("resize", floats(50_000), None, [1], antialias=True, **RESIZE)
    assert run_step("resize", ROW, None, [10**5], **RESIZE).size == 10**5
    ranges = [step("range", 0, 50_000, 1) for _ in range(3)]
    assert bind(ranges).run(())[0][-1] == 49_999
    with pytest.raises(ValueError, match=r"needs 0\.0012 GB at once"):
        bind(ranges, (), [each.outputs[0] for each in ranges]).run(())


def test_an_empty_product_costs_nothing_however_wide():
    a, b = np.empty((0, 0), np.uint8), np.empty((0, 2**50), np.uint8)
    assert run_step("matmul", a, b, None, None, np.uint8(1)).shape == (0, 2**50)


def test_a_step_cannot_read_what_nothing_gives():
    with pytest.raises(ValueError, match="no step before it gives"):
        bind([step("transpose", Tensor(ROW.dtype, None))]).run(())


def test_feeds_are_taken_only_as_they_were_promised():
    x = Tensor(ROW.dtype, (2, "any"))
    program = bind([step("transpose", x)], [x])
    assert program.run((floats(2, 5),))[0].shape == (5, 2)
    unaligned = np.frombuffer(bytes(9), np.float32, offset=1).reshape(2, 1)
    for feeds in ([floats(3, 5)], [ROW], [np.zeros((2, 1))], [unaligned], [[[0.0], [0.0]]], []):
        with pytest.raises(ValueError, match="must be aligned arrays"):
            program.run(feeds)
