"""RNN, GRU and LSTM."""

import numpy as np
import onnx
import pytest

import uif_native as uif
from uif_native.onnx import InferenceSession

from .support import assert_agrees, assert_close, assert_written_agrees, model, normal, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ORDER = ["x", "w", "r", "b", "lengths", "h", "c", "p", "ws", "wz", "rs", "rz"]


def operands(op, count=1, steps=5, batch=3, channels=7, hidden=19):
    width = GATES[op] * hidden
    arrays = {
        "x": normal(steps, batch, channels),
        "w": normal(count, width, channels, seed=1) / 3,
        "r": normal(count, width, hidden, seed=2) / 6,
        "b": normal(count, 2 * width, seed=3) / 2,
        "lengths": np.resize([steps, steps // 2, 0], batch).astype(np.int32),
        "h": normal(count, batch, hidden, seed=4),
    }
    if op == "LSTM":
        arrays |= {"c": normal(count, batch, hidden, seed=5), "p": normal(count, 3 * hidden, seed=6) / 2}
    return arrays


def layer(op, arrays, fed=("x", "lengths", "h", "c"), **attributes):
    """A model of one node, and its feeds."""
    make, feeds = onnx.helper, {name: array for name, array in arrays.items() if name in fed}
    inputs = [name * (name in arrays) for name in ORDER[: max(map(ORDER.index, arrays)) + 1]]
    outputs = ["y", "last_h", "last_c"][: 3 if "LSTM" in op else 2]
    domain = "" if op in GATES else "com.microsoft"
    attributes.setdefault("hidden_size", min(arrays["r"].shape[1:]))

    def port(name, array):
        return make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(array.dtype), None)

    graph = make.make_graph(
        [make.make_node(op, inputs, outputs, domain=domain, **attributes)],
        "test",
        [port(*item) for item in feeds.items()],
        [port(name, arrays["x"]) for name in outputs],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed],
    )
    opsets = [make.make_opsetid("", 18), make.make_opsetid("com.microsoft", 1)]
    return make.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run(source, feeds):
    return InferenceSession(source).run(None, feeds)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_every_input_stored_fed_or_left_out(op, direction):
    arrays = operands(op, 1 + (direction == "bidirectional"))
    assert_agrees(*layer(op, arrays, direction=direction), 1e-5)
    assert_agrees(*layer(op, arrays, ORDER, direction=direction), 1e-5)
    assert_agrees(*layer(op, arrays, (), direction=direction), 1e-5)
    assert_agrees(*layer(op, {name: arrays[name] for name in "xwr"}, direction=direction), 1e-5)
    assert_written_agrees(*layer(op, arrays, direction=direction))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("RNN", {"clip": 0.4}),
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "LeakyRelu"],
                "activation_alpha": [0.3, 0.7, 0.9, 0.2],
                "activation_beta": [0.4, 1.3],
            },
        ),
        (
            "GRU",
            {
                "activations": ["Sigmoid", "Affine", "Sigmoid", "ThresholdedRelu"],
                "activation_alpha": [0.3, 0.2],
                "activation_beta": [0.1],
            },
        ),
        ("GRU", {"activations": ["HardSigmoid", "Softplus", "Sigmoid", "LeakyRelu"]}),
    ],
)
def test_attributes(op, attributes):
    assert_agrees(*layer(op, operands(op, 2), direction="bidirectional", **attributes), 1e-5)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_and_float64(op):
    """ONNX Runtime has neither, so it runs the same layer in float32 with time first."""
    arrays = operands(op, 2)
    y, *states = reference(*layer(op, arrays, direction="bidirectional"))
    turned = {name: x.swapaxes(0, 1) if name in ("x", "h", "c") else x for name, x in arrays.items()}
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for dtype in np.float32, np.float64:
        given = {name: x if name == "lengths" else x.astype(dtype) for name, x in turned.items()}
        for fed in ["x"], ORDER:
            results = run(*layer(op, given, fed, direction="bidirectional", layout=1))
            for actual, wanted in zip(results, expected, strict=True):
                assert_close(actual, wanted.astype(dtype), 1e-5)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (401, 1), (3, 200)])
def test_sizes(op, steps, batch):
    assert_agrees(*layer(op, operands(op, 2, steps, batch), direction="bidirectional"), 1e-5)


def test_an_empty_batch():
    y, h, c = run(*layer("LSTM", operands("LSTM", batch=0)))
    assert (y.shape, h.shape, c.shape) == ((5, 1, 0, 19), (1, 0, 19), (1, 0, 19))


@pytest.mark.parametrize("op", GATES)
def test_bits_follow_neither_the_threads_nor_the_batch(op):
    arrays = operands(op, 2, steps=30, batch=9, hidden=96)
    source, feeds = layer(op, {name: arrays[name] for name in "xwrb"}, direction="bidirectional")
    whole = uif.load(source, threads=1)(feeds["x"])[0]
    shared = uif.load(source, threads=4)
    np.testing.assert_array_equal(shared(feeds["x"])[0], whole)
    np.testing.assert_array_equal(shared(feeds["x"][:, 4:5])[0], whole[:, :, 4:5])


def scalars(op, x, w, **others):
    """Of hidden size 1, with no recurrent weights."""
    gates = (1, GATES[op], 1)
    weights = {"w": np.float32(w).reshape(gates), "r": np.zeros(gates, np.float32)}
    return {"x": np.float32(x).reshape(-1, 1, 1), **weights, **others}


def test_an_lstm_heeds_its_activations():
    functions = {"activations": ["HardSigmoid", "Relu", "Relu"], "activation_alpha": [0.25]}
    _, h, _ = run(*layer("LSTM", scalars("LSTM", [1, 2], [1] * 4), activation_beta=[0.5], **functions))
    assert h.item() == 2.75


@pytest.mark.parametrize(("linear_before_reset", "expected"), [(1, 0.380797), (0, 0.482014)])
def test_a_gru_resets_its_bias_only_if_asked(linear_before_reset, expected):
    arrays = scalars("GRU", [0], [1] * 3, b=np.float32([[0, 0, 0, 0, 0, 2]]))
    _, h = run(*layer("GRU", arrays, linear_before_reset=linear_before_reset))
    assert h.item() == pytest.approx(expected, abs=1e-6)


def test_a_reversed_sequence_starts_at_its_own_end():
    arrays = scalars("GRU", [2, 4, 100], [0, 0, 1], lengths=np.int32([2]))
    y, _ = run(*layer("GRU", arrays, direction="reverse", activations=["Sigmoid", "Relu"]))
    assert y.ravel().tolist() == [2, 2, 0]


def test_only_the_last_state_is_read():
    body = '"", h = GRU<hidden_size=4>(x, w, r) y = Relu(h)'
    source = model("(float[T, N, 3] x) => (float[] y)", body, w=(1, 12, 3), r=(1, 12, 4))
    assert_agrees(source, {"x": normal(6, 2, 3)})


@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("fed", [["x"], ORDER])
def test_dynamically_quantized(by_channel, dtype, fed):
    arrays = operands("LSTM", 2)
    del arrays["lengths"]
    for name in "wr":
        shape = arrays[name].shape[: 1 + by_channel]
        scales = np.linspace(0.01, 0.02, np.prod(shape), dtype=np.float32).reshape(shape)
        zero_point = 0 if dtype == np.int8 else 120
        steps = np.clip(np.rint(arrays[name] / scales.reshape(2, -1, 1)), -63, 63) + zero_point
        arrays[name] = steps.astype(dtype).swapaxes(1, 2)
        arrays |= {f"{name}s": scales, f"{name}z": np.full(shape, zero_point, dtype)}
    assert_agrees(*layer("DynamicQuantizeLSTM", arrays, fed, direction="bidirectional"), 5e-3)


@pytest.mark.parametrize("fed", [["x"], ORDER])
@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({"x": normal(5, 3, 6)}, {}, "for 7 input channels, not 6|W must have"),
        ({"x": normal(5, 3)}, {}, "three axes"),
        ({"w": normal(1, 75, 7)}, {}, r"W must have the shape \[1, 76, 7\]"),
        ({"b": normal(1, 76)}, {}, "B must have"),
        ({"p": normal(1, 19)}, {}, "P must have"),
        ({"c": normal(1, 2, 19)}, {}, "initial_c must have"),
        ({"lengths": np.int32([1, 6, 1])}, {}, "a length of 6"),
        ({"lengths": np.int32([1, 1])}, {}, "sequence_lens must have"),
        ({}, {"hidden_size": 18}, "hidden_size=18"),
        ({}, {"direction": "bidirectional"}, "W must have"),
        ({}, {"activations": ["Tanh"]}, "must name 3"),
        ({}, {"activations": ["Tanh", "Tanh", "Gelu"]}, "no activation 'Gelu'"),
        ({}, {"clip": -1.0}, "clip=-1"),
    ],
)
def test_faults(fed, changes, attributes, message):
    source, feeds = layer("LSTM", operands("LSTM") | changes, fed, **attributes)
    with pytest.raises(ValueError, match=message):
        uif.load(source).run(feeds)
