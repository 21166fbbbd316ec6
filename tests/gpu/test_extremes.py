"""What a model on a GPU makes of values that are not finite, of long axes, and of many axes."""

import numpy as np
import onnx
import pytest
from models.nodes import node_model
from models.support import assert_close, model, normal, unary_model
from models.test_attention import operands, textbook
from numpy.testing import assert_allclose, assert_array_equal

import uif_native as uif


def on_device(gpu, source, feeds):
    loaded = uif.load(source, device=gpu)
    assert {step.device for step in loaded.plan(**feeds)} == {gpu}
    return loaded(**feeds)


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("window", [{}, {"is_causal": 1}, {"is_causal": 1, "left_window_size": 1}], ids=str)
def test_attention_spreads_a_nan_as_onnx_does(gpu, which, has_mask, window):
    """The mask hides all from query 1, and the narrow window all from query 6."""
    inputs, mask = operands(batch=1, queries=7, keys=5, depth=4, width=3), np.ones((7, 5), bool)
    inputs[which][0, 0, 1, 2] = inputs[which][0, 1, -1, 0] = np.nan
    mask[1] = mask[:, 2] = False
    inputs = [*inputs, *[mask] * has_mask]
    result = on_device(gpu, *node_model("Attention", inputs, opset=25, **window))
    assert_close(result, *textbook("Attention", *inputs, **window), 1e-5)


def resizing(x, size, **options):
    source, feeds = node_model(
        "Resize", [x, None, None, np.array([size])], opset=19, mode="linear", **options
    )
    name = list(feeds)[-1]
    source.graph.input.pop()
    source.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    return source, feeds


def test_a_blend_takes_the_cells_on_either_side(gpu):
    x = np.float32([np.inf, 1, 2, 3, 4, 5, np.inf])
    result = on_device(gpu, *resizing(x, 14, coordinate_transformation_mode="asymmetric"))
    # Position 5 gives its next cell a weight of 0, as in ONNX Runtime.
    assert_array_equal(result, [np.inf, np.inf, *np.arange(1, 5, 0.5), np.nan, np.inf, np.inf, np.inf])
    assert on_device(gpu, *resizing(x, 14))[[0, -1]].tolist() == [np.inf] * 2


def test_a_blend_along_a_long_axis(gpu):
    x, size = normal(2**20 + 3), 5001
    positions = (np.arange(size) + 0.5) * len(x) / size - 0.5
    assert_allclose(on_device(gpu, *resizing(x, size)), np.interp(positions, np.arange(len(x)), x), atol=1e-6)


@pytest.mark.parametrize(
    ("operator", "options"),
    [("AveragePool", {"kernel_shape": [400_000, 1]}), ("ReduceMean", {"axes": [2], "opset": 17})],
)
def test_a_long_sum_keeps_its_digits(gpu, operator, options):
    x = np.full((1, 1, 400_000, 2), 1.1, "f")
    assert_allclose(on_device(gpu, *node_model(operator, [x], **options)), x[:, :, :1], rtol=2e-5)


def test_a_large_mean_does_not_drown_the_spread(gpu):
    x = normal(3, 500) + np.float32(3000)
    gaps = x - x.mean(1, np.float64, keepdims=True)
    result = on_device(gpu, *node_model("LayerNormalization", [x, np.ones(500, "f")]))
    assert_allclose(result, gaps / np.sqrt(gaps.var(1, keepdims=True) + 1e-5), atol=2e-6)


def test_an_infinite_transposed_weight_meets_no_padding(gpu):
    source = unary_model("y = ConvTranspose<strides=[2]>(x, w)", w=np.float32([[[np.inf, 1, 2, 3]]]))
    assert uif.load(source, device=gpu)(np.ones((1, 1, 2), "f")).tolist() == [[[np.inf, 1, np.inf, 4, 2, 3]]]


def test_only_the_shortest_axes_take_launches_of_their_own(double, gpu):
    x = normal(2, 2, 2, 2, 2, 2, 50)
    loaded = uif.load(unary_model("y = Transpose(x)"), device=gpu)
    before = double.count("hipModuleLaunchKernel")
    assert_array_equal(loaded(x), x.T)
    assert double.count("hipModuleLaunchKernel") == before + 2


def test_an_array_that_outgrows_the_device_is_refused_at_once(double, monkeypatch):
    double.plug(monkeypatch, "gfx1030", memory=2**20)
    source = model("(float[2,2] x) => (float[] y)", "y = Pad(x, pads)", pads=[0, 0, 2**20, 0])
    with pytest.raises(MemoryError, match="8,388,624 bytes"):
        uif.load(source, device="hip")


def test_a_global_maximum_over_four_axes(gpu):
    x = normal(2, 3, 2, 3, 2, 2)
    assert_array_equal(on_device(gpu, *node_model("GlobalMaxPool", [x])), x.max((2, 3, 4, 5), keepdims=True))


def test_any_byte_but_zero_is_true(gpu):
    a, b = np.uint8([[0, 1, 2, 255], [2, 2, 1, 0]])
    assert_array_equal(on_device(gpu, *node_model("Equal", [a.view(bool), b.view(bool)])), (a > 0) == (b > 0))
    assert_array_equal(on_device(gpu, *node_model("Cast", [a.view(bool)], to=onnx.TensorProto.FLOAT)), a > 0)
