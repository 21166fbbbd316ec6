"""Release 50d3e85's pickles open, and every call that its signatures allowed is still allowed."""

import json
import pickle
import pkgutil

import numpy as np
import pytest

import uif_native as uif

from .record import RECORDED, answer, parameters
from .samples import ERRORS, LAYERS, RECORDS, numbers

ANSWERS = json.loads((RECORDED / "layers.json").read_text())
SIGNATURES = json.loads((RECORDED / "signatures.json").read_text())


def unpickled(name):
    return pickle.loads((RECORDED / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_pickled_layer_has_its_options_and_gives_its_answer(name, variant):
    (make, x), recorded, layer = LAYERS[name], ANSWERS[name], unpickled(name)
    assert type(layer) is make.func
    assert repr(layer).startswith(recorded["repr"].removesuffix(">"))  # Later options may follow.
    expected = np.array(recorded["values"])
    for each in (layer, pickle.loads(pickle.dumps(layer))):
        kind, values = answer(each, x)
        assert (kind, values.shape) == (recorded["result"], expected.shape)
        np.testing.assert_allclose(values, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("name", RECORDS)
def test_a_pickled_record_has_its_fields(name):
    (kind, fields), record = RECORDS[name], unpickled(name)
    assert type(record) is kind
    np.testing.assert_equal({field: getattr(record, field) for field in fields}, fields)


def test_a_pickled_activation_can_be_applied():
    x, identity = numbers(3, 4) * 4, np.eye(4, dtype=np.float32)
    expected = {
        "clamp": np.maximum(x, -1.5),
        "leaky_relu": np.maximum(x, 0.3 * x),
        "hard_sigmoid": np.clip(0.2 * x + 0.4, 0, 1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(uif.matmul(x, identity, activation=unpickled(name)), values, atol=1e-6)


@pytest.mark.parametrize("name", ERRORS)
def test_a_pickled_error_has_its_type_and_message(name):
    error = unpickled(name)
    assert (type(error), str(error)) == (ERRORS[name], "what went wrong")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_has_only_gained_optional_parameters(name):
    then, now = SIGNATURES[name], parameters(pkgutil.resolve_name(name))
    by_position = [parameter for parameter in then if not parameter.startswith("*")]
    assert now[: len(by_position)] == by_position
    assert {parameter.removeprefix("* ") for parameter in then} <= {each.removeprefix("* ") for each in now}
    assert all("=" in each or each.removeprefix("* ").startswith("*") for each in now if each not in then)
