"""The rewrites of quantized operators. LiteRT's reference kernels run each file before and after."""

import numpy as np
import pytest

from uif_native._ethos_u.editing import rewritten
from uif_native._ethos_u.rules import RULES
from uif_native._formats.tflite.export.serializing import serialize
from uif_native._formats.tflite.parsing import read_file

from ..building import SAME, VALID, Fed, assert_matches, ints, invoke, reference_interpreter, single
from . import refused
from .support import assert_wholly_on_the_npu, export, operators_in


def assert_same_values(data, model, cases):
    before, after = (invoke(reference_interpreter(x), model.main.feeds) for x in (model.bytes(), data))
    for case, x, expected, actual in zip(cases, model.main.feeds, before, after, strict=True):
        if case.name == "RESIZE_BILINEAR":  # LiteRT's int8 kernel rounds the scale to 10 bits, and so drifts.
            exact = single(case.name, Fed(x.astype(np.float32)), *case.others, **case.options)
            expected = np.rint(invoke(reference_interpreter(exact.bytes()), exact.main.feeds)[0]).astype(
                np.int8
            )
        assert_matches([actual], [expected], steps=case.steps)


def test_all_that_an_ethos_u55_refuses_is_rewritten(tmp_path):
    model = refused.model_of(refused.CASES)
    result = export(tmp_path, model.bytes())
    assert_wholly_on_the_npu(result)
    assert [x["operator"] for x in result.report["rewritten"]] == [case.name for case in refused.CASES]
    assert {case.name for case in refused.CASES} == set(RULES)
    assert_same_values(result.given, model, refused.CASES)


def test_only_what_the_target_refuses_is_rewritten(tmp_path):
    cases = [refused.resize("NEAREST_NEIGHBOR", refused.IMAGE, (39, 54)), refused.mean(refused.IMAGE, [3])]
    result = export(tmp_path, refused.model_of(cases).bytes(), target="ethos-u85-256")
    assert_wholly_on_the_npu(result)
    assert [x["operator"] for x in result.report["rewritten"]] == ["MEAN"]


def test_a_rewrite_that_does_not_help_is_undone(tmp_path):
    too_long = refused.Case("ARG_MAX", (1, 200, 3), (ints(1),), {"outputType": 2}, out=refused.Spec(np.int32))
    result = export(tmp_path, refused.model_of([too_long, refused.mean(refused.IMAGE, [3])]).bytes())
    assert sorted(operators_in(result.compiled)) == ["ARG_MAX", "ethos-u"]
    assert "TRANSPOSE" not in result.report["operators"]
    assert [x["operator"] for x in result.report["rewritten"]] == ["MEAN"]


def test_a_rewrite_on_which_vela_fails_costs_no_others(tmp_path, monkeypatch):
    def misshapen(editor, operation):
        return editor.add("ABS", operation.inputs[:1], (3, 3), operation.inputs[0])

    monkeypatch.setitem(RULES, "REVERSE_V2", misshapen)
    cases = [refused.Case("REVERSE_V2", refused.IMAGE, ([2],)), refused.mean(refused.IMAGE, [3])]
    result = export(tmp_path, refused.model_of(cases).bytes())
    assert sorted(operators_in(result.compiled)) == ["REVERSE_V2", "ethos-u"]
    assert [x["operator"] for x in result.report["rewritten"]] == ["MEAN"]


def random_cases(rng):
    def numbers(low, high, count=2):
        return tuple(rng.integers(low, high + 1, count).tolist())

    image, padding = (*numbers(1, 2, 1), *numbers(9, 20), *numbers(1, 5, 1)), (SAME, VALID)[rng.integers(2)]
    strides = rng.permutation([*numbers(4, 7, 1), *numbers(1, 6, 1)]).tolist()
    way = [{}, {"alignCorners": True}, {"halfPixelCenters": True}][rng.integers(3)]
    axes = rng.permutation(4)[: rng.integers(1, 4)].tolist()
    return [
        refused.window("CONV_2D", image, numbers(1, 5), strides, padding, *numbers(1, 2, 1)),
        refused.window("DEPTHWISE_CONV_2D", image, numbers(1, 5), strides, padding, *numbers(1, 2, 1)),
        refused.window("MAX_POOL_2D", image, numbers(1, 8), strides, padding),
        refused.window("AVERAGE_POOL_2D", image, numbers(9, 12), numbers(1, 4), SAME),
        refused.transposed((1, *numbers(1, 5, 3)), numbers(1, 7), numbers(1, 4), padding, *numbers(0, 2, 1)),
        refused.resize("NEAREST_NEIGHBOR", image, numbers(1, 50), **way),
        refused.resize("BILINEAR", image, numbers(1, 50), **way),
        refused.mean(image, axes, keeps=bool(padding)),
        refused.Case("GATHER", image, (ints(numbers(0, 8, rng.integers(1, 30))),), {"axis": 1 + padding}),
        refused.Case("TRANSPOSE", image, (rng.permutation(4).tolist(),)),
    ]


@pytest.mark.parametrize("seed", range(40))
def test_rules_at_random_sizes(seed):
    cases = random_cases(np.random.default_rng(seed))
    model = refused.model_of(cases)
    data = serialize(rewritten(read_file(model.bytes()), lambda editor, x: RULES[x.name](editor, x)))
    assert not {"TRANSPOSE_CONV", "GATHER", "RESIZE_BILINEAR"} & set(operators_in(data))
    assert_same_values(data, model, cases)
