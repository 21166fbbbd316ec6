import re

import numpy as np
import pytest

from uif_native._core import tensor

NONE = ("none", 0.0, 0.0)


def floats(*shape):
    return np.zeros(shape, np.float32)


IMAGE, ROW = floats(1, 4, 2), floats(2)
REFUSALS = {
    "float32 (3,) and float32 (4,)": lambda: tensor.unary(floats(3), floats(4), NONE),
    "expected float32; got float64": lambda: tensor.unary(np.zeros(2), ROW, NONE),
    "not None": lambda: tensor.unary(None, ROW, NONE),
    "out must be writeable": lambda: tensor.copy(ROW, np.broadcast_to(floats(1), 2)),
    "aligned": lambda: tensor.copy(np.frombuffer(bytes(9), np.float32, offset=1), ROW),
    "int32 and float32": lambda: tensor.copy(np.zeros(2, np.int32), ROW),
    "unknown name": lambda: tensor.binary("pow", ROW, ROW, ROW, NONE),
    "scale must be positive": lambda: tensor.quantize(ROW, np.zeros(2, np.int8), (0.0, 0)),
    "uint8 (255,)": lambda: tensor.lookup(
        np.zeros(2, np.uint8), np.zeros(255, np.uint8), np.zeros(2, np.uint8)
    ),
    "got [0]": lambda: tensor.max_pool(IMAGE, floats(1, 4, 2), [1], [0], [1], [0]),
    "got [1, 1]": lambda: tensor.max_pool(IMAGE, floats(1, 4, 2), [1, 1], [1], [1], [0]),
    "batch and channels": lambda: tensor.max_pool(IMAGE, floats(1, 4, 3), [1], [1], [1], [0]),
    "contiguous channels": lambda: tensor.max_pool(floats(1, 4, 4)[..., ::2], IMAGE, [1], [1], [1], [0]),
    "the index 4 is outside": lambda: tensor.resize(
        IMAGE, floats(1, 1, 2), [np.array([[4]], np.int64)], None
    ),
    "shape (1, taps)": lambda: tensor.resize(IMAGE, floats(1, 1, 2), [np.zeros((2, 1), np.int64)], None),
    "does not fit": lambda: tensor.reduce("mean", IMAGE, floats(1, 1)),
    "C-contiguous": lambda: tensor.softmax(floats(2, 4, 1).T, IMAGE, False),
    "float32 (2,)": lambda: tensor.layer_norm(floats(2, 3), ROW, ROW, floats(2, 3), 1e-5),
    "0 groups do not divide 2": lambda: tensor.group_norm(IMAGE, ROW, ROW, IMAGE, 0, 1e-5, NONE),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_operands_are_refused_when_bound(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        REFUSALS[message]()


def test_references_to_objects_are_never_copied_as_bytes():
    with pytest.raises(TypeError):
        tensor.copy(np.array([1], object), np.array([2], object))
