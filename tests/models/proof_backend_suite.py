"""ONNX's own back-end suite, whole, and its nine light models."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from uif_native._formats.onnx.support import supported_operators
from uif_native.onnx import UnsupportedModelError, backend

from . import operator_page
from .suite import CASES, MISSES, check, miss_of
from .support import reference_session, simplified

LIGHT = sorted((Path(onnx.__file__).parent / "backend" / "test" / "data" / "light").glob("*.onnx"))


def by_onnx_runtime(case, source):
    session, names = reference_session(source), [x.name for x in case.model.graph.input]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def in_a_known_opset(source):
    """ONNX Runtime trails onnx by a few opsets, in which most operators only gain types."""
    known = onnx.ModelProto.FromString(source)
    known.ir_version = min(known.ir_version, 13)
    for opset in known.opset_import:
        opset.version = min(opset.version, 25)
    return known


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    miss = miss_of(case)
    if miss is None:
        check(case, backend.prepare(case.model).run)
    elif miss.result == "Random":
        ((inputs, (expected,)),) = case.data_sets
        (actual,) = backend.prepare(case.model).run(inputs)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and {*actual.flat} <= {0, 1}
    else:
        with pytest.raises(UnsupportedModelError if miss.result == "Refused" else AssertionError):
            check(case, backend.prepare(case.model).run)


def test_onnx_runtime_passes_the_same_cases_as_we_write_them():
    failures, proven = {}, 0
    # An "expanded" case is another operator, written out in those of the other cases.
    for case in (case for case in CASES if miss_of(case) is None and "_expanded" not in case.name):
        try:
            check(case, by_onnx_runtime(case, in_a_known_opset(case.model.SerializeToString())))
        except Exception:  # It lacks an operator, a type or an attribute, or is itself wrong here.
            continue
        try:
            check(case, by_onnx_runtime(case, in_a_known_opset(simplified(case.model))))
            proven += 1
        except Exception as error:
            if "cannot be written as ONNX" not in str(error):
                failures[case.name] = " ".join(str(error).split())[:300]
    assert not failures, "\n".join(map(str, failures.items()))
    assert proven > 1000


def test_the_operator_page_is_current():
    """If not, run `python -m tests.models.operator_page`."""
    assert operator_page.PAGE.read_text(encoding="utf-8") == operator_page.text()
    assert {miss_of(case) for case in CASES} == {None, *MISSES}


def test_each_standard_operator_of_ours_passes_a_case_if_the_suite_has_one():
    def operators(cases):
        return {f"{node.domain}.{node.op_type}".lstrip(".") for x in cases for node in x.model.graph.node}

    passed = operators(case for case in CASES if miss_of(case) is None)
    assert operators(CASES) & {*supported_operators()} - passed == {"Bernoulli", "RandomUniformLike"}


def test_there_are_nine_light_models():
    assert len(LIGHT) == 9


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_model(path):
    """Their weights are all alike, so they prove that a network runs, not that its numbers are right."""
    source = onnx.load(path)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    (actual,) = backend.run_model(
        source, (np.arange(3 * 224 * 224) / (3 * 224 * 224)).astype("f").reshape(1, 3, 224, 224)
    )
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-7)
