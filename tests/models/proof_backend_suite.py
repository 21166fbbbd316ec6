"""ONNX's own back-end suite, for every operator that we list, and its nine light models."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from uif_native._formats.onnx.support import supported_operators
from uif_native.onnx import UnsupportedModelError, backend

from .support import reference_session, simplified

DOCS = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
LIGHT = sorted((Path(onnx.__file__).parent / "backend" / "test" / "data" / "light").glob("*.onnx"))
OPERATORS = set(supported_operators())
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [
        x for x in load_model_tests(kind="node") if {node.op_type for node in x.model.graph.node} <= OPERATORS
    ]
# An "expanded" case is another operator, written out in ours.
CASES = [case for case in CASES if "_expanded" not in case.name]


def section(title):
    return DOCS.split(f"# {title}\n")[1].split("\n#")[0]


# The docs' table is the list of exclusions, so the two cannot drift apart.
EXCLUDED = [
    (re.findall("`([^`]+)`", cases), int(count), reason.startswith("Refused"))
    for cases, count, reason in re.findall(
        r"^\| (`.*`) \| (\d+) \| (.*) \|$", section("ONNX's test suite"), re.M
    )
]


def exclusion(case):
    name = case.name.removeprefix("test_")
    return next(
        (row for row in EXCLUDED if any(re.fullmatch(x.replace("*", ".*"), name) for x in row[0])), None
    )


def check(case, run):
    def arrays(values):
        return [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in values
        ]

    for inputs, outputs in case.data_sets:
        for actual, expected in zip(run(arrays(inputs)), arrays(outputs), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


def by_onnx_runtime(case, source):
    session, names = reference_session(source), [x.name for x in case.model.graph.input]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def in_a_known_opset(source):
    """ONNX Runtime trails onnx by a few opsets, in which most operators only gain types."""
    known = onnx.ModelProto.FromString(source)
    known.ir_version = min(known.ir_version, 13)
    known.opset_import[0].version = min(known.opset_import[0].version, 25)
    return known


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    row = exclusion(case)
    if row is None:
        check(case, backend.prepare(case.model).run)
    else:
        with pytest.raises(UnsupportedModelError if row[2] else AssertionError):
            check(case, backend.prepare(case.model).run)


def test_onnx_runtime_passes_the_same_cases_as_we_write_them():
    failures, proven = {}, set()
    for case in (case for case in CASES if exclusion(case) is None):
        try:
            written = simplified(case.model)
            try:
                check(case, by_onnx_runtime(case, in_a_known_opset(case.model.SerializeToString())))
            except Exception:  # It lacks a type or an attribute, or is itself wrong here.
                continue
            check(case, by_onnx_runtime(case, in_a_known_opset(written)))
            proven.update(node.op_type for node in case.model.graph.node)
        except Exception as error:
            failures[case.name] = " ".join(str(error).split())
    assert not failures
    assert proven == OPERATORS


def test_the_docs_give_the_true_operators_and_counts():
    rows = [line.split("|")[2] for line in section("Operators").splitlines() if line.startswith("| ")][1:]
    assert set(re.findall(r"\w+", " ".join(rows))) == OPERATORS
    passing = [case for case in CASES if exclusion(case) is None]
    assert {node.op_type for case in passing for node in case.model.graph.node} == OPERATORS
    assert [count for _, count, _ in EXCLUDED] == [
        sum(exclusion(x) is row for x in CASES) for row in EXCLUDED
    ]
    assert f"onnx {onnx.__version__} has {len(CASES)} " in DOCS and f" {len(passing)} pass" in DOCS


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
