"""Every node case of ONNX's test suite, and the reason for each that we do not pass."""

import fnmatch
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = load_model_tests(kind="node")


class Miss(NamedTuple):
    names: str  # patterns, with spaces between them
    result: str  # "Refused"; "Differs", from the suite's; or "Random", with the right type and shape
    reason: str


MISSES = [
    Miss("bernoulli*", "Random", "It expects NumPy's own random draws."),
    Miss(
        "attention_4d_causal_fp16_expanded",
        "Differs",
        "It rounds to float16 after each node, and we only at the end. Two values differ, by one step.",
    ),
    Miss(
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "Differs",
        "It counts cells that `ceil_mode` adds beyond the padding. PyTorch and ONNX Runtime do not, nor we.",
    ),
]


def miss_of(case):
    name = case.name.removeprefix("test_")
    return next((x for x in MISSES if any(fnmatch.fnmatchcase(name, each) for each in x.names.split())), None)


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def _compare(actual, expected, case):
    """As ONNX's own runner does, with its wider tolerance for bfloat16."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    elif expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype("d"), expected.astype("d"), rtol=rtol, atol=case.atol)


def check(case, run):
    for inputs, outputs in case.data_sets:
        _compare(list(run(_plain(list(inputs)))), _plain(list(outputs)), case)
