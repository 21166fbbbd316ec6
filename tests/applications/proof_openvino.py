"""Sessions that go to a provider which does real work. `nox -s providers` installs onnxruntime-openvino."""

import json
from pathlib import Path

import pytest
from models.support import assert_close, model, normal, reference_session

import uif_native.onnx as ours

OPENVINO, CPU = "OpenVINOExecutionProvider", "CPUExecutionProvider"
SIGNATURE, FEED = "(float[1,4,8,8] x) => (float[1,4,6,6] y)", {"x": normal(1, 4, 8, 8)}
MODEL = model(SIGNATURE, "a = Conv(x, w) y = Relu(a)", w=(4, 4, 3, 3))


def test_openvino_does_the_work(tmp_path):
    options = ours.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    with pytest.warns(UserWarning, match=f"lacks {OPENVINO}"):
        session = ours.InferenceSession(
            MODEL, options, [(OPENVINO, {"device_type": "CPU", "precision": "FP32"})]
        )
    assert session.get_providers() == [OPENVINO, CPU]
    assert_close(session.run(None, FEED)[0], reference_session(MODEL).run(None, FEED)[0])
    events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    assert {x["args"]["provider"] for x in events if "provider" in x["args"]} == {OPENVINO}


def test_a_device_that_it_cannot_find_leaves_the_session_to_us():
    with pytest.warns(UserWarning, match="could not start"):
        session = ours.InferenceSession(MODEL, None, [OPENVINO], [{"device_type": "GPU.99"}])
    assert session.get_providers() == [CPU]
    assert_close(session.run(None, FEED)[0], reference_session(MODEL).run(None, FEED)[0])
