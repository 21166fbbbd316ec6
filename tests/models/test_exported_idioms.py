"""What PyTorch's exporters make of lines that ordinary networks hold."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from uif_native.onnx import InferenceSession, UnsupportedModelError

from . import architectures as nets
from .support import (
    assert_agrees,
    assert_close,
    assert_written_agrees,
    export,
    model,
    normal,
    steps_of,
    unary_model,
)


def assert_runs_as_in_pytorch(source, module, *shapes):
    session = InferenceSession(source)
    for shape in shapes:
        x = normal(*shape)
        assert_close(session.run(None, {"x": x})[0], module(torch.from_numpy(x)).detach().numpy())


@pytest.mark.parametrize("opset", [11, 17])
def test_local_response_norm(opset):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.LocalResponseNorm(5, 0.5))
    source = export(module, normal(*nets.IMAGE), opset, dynamic=True)
    assert_runs_as_in_pytorch(source, module, nets.IMAGE, (1, 3, 9, 7))


def test_squeezing_an_axis_whose_size_varies():
    module = nets.Joined(lambda x, conv: conv(x).squeeze(3).squeeze(2), nn.Conv2d(3, 8, 3))
    source = export(module, normal(2, 3, 3, 3), dynamic=True)
    assert_runs_as_in_pytorch(source, module, (2, 3, 3, 3), (1, 3, 5, 3), (1, 3, 3, 4), (1, 3, 4, 5))


def assign_to_a_slice(x):
    x = x.permute(0, 2, 3, 1).sigmoid()
    x[..., 1:3] = 2 * x[..., 1:3] - 0.5
    return x


@pytest.mark.parametrize(
    "head", [assign_to_a_slice, lambda x: functional.lp_pool2d(x, 2, 2), lambda x: functional.normalize(x, 1)]
)
def test_heads(head):
    module = nets.Joined(lambda x, conv: head(conv(x)), nn.Conv2d(3, 8, 3))
    source = export(module, normal(*nets.IMAGE), dynamic=True)
    assert_runs_as_in_pytorch(source, module, nets.IMAGE, (1, 3, 9, 7))


@pytest.mark.filterwarnings("ignore")
def test_adaptive_pooling_to_a_size_that_does_not_divide():
    pytest.importorskip("onnxscript")
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(7)).eval()
    example = (torch.from_numpy(normal(*nets.IMAGE)),)
    program = torch.onnx.export(module, example, input_names=["x"], verbose=False)
    assert_runs_as_in_pytorch(program.model_proto, module, nets.IMAGE)


NESTED = """
    c = Conv(x, w)
    y, z = If(first) <
        then_branch = g () => (float[] r, float[] n) { d = Conv(c, w) r = Relu(d) n = Neg(w) },
        else_branch = g () => (float[] r, float[] n) {
            d = Tanh(c)
            n = Constant<value_floats=[1.0]>()
            i = If(second) <
                then_branch = g () => (float[] e) { e = Add(d, x) },
                else_branch = g () => (float[] e) { e = Concat<axis=1>(c, d) }>
            r = Neg(i)
        }>"""


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_nested_branches_with_conditions_fed_or_stored(first, second):
    conditions, x = {"first": np.array(first), "second": np.array([second])}, {"x": normal(1, 2, 3, 3)}
    outputs, w = "(float[] y, float[] z)", (2, 2, 1, 1)
    fed = model(f"(float[] x, bool first, bool[1] second) => {outputs}", NESTED, w=w)
    assert_agrees(fed, x | conditions)
    assert_written_agrees(fed, x | conditions)
    session = assert_agrees(model(f"(float[] x) => {outputs}", NESTED, w=w, **conditions), x)
    if first:
        assert steps_of(session, x) == ["Conv", "Conv+relu"]


def test_what_a_branch_lacks_is_named_at_load():
    branch = "g () => (float[] r) { r = Dot(x) }"
    with pytest.raises(UnsupportedModelError, match=r"operator Dot \(2 times\)"):
        InferenceSession(unary_model(f"y = If(c) <then_branch={branch}, else_branch={branch}>", c=True))
