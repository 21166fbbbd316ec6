"""A model's own functions, ONNX's definitions, stored defaults and sparse weights."""

import numpy as np
import onnx
import pytest

import uif_native as uif
from uif_native._formats.onnx.reader import read
from uif_native.onnx import InferenceSession, UnsupportedModelError

from .support import assert_agrees, assert_written_agrees, model, normal, unary_model


def with_functions(nodes, *functions, opset=18, **constants):
    source = unary_model(nodes, **constants)
    header = f'<domain: "com.example", opset_import: ["": {opset}, "com.example": 1]>'
    source.functions.extend(onnx.parser.parse_function(f"{header} {text}") for text in functions)
    return source


def test_functions_pass_on_attributes_and_may_lack_inputs():
    source = with_functions(
        "a, b = com.example.Outer<slope=0.5>(x) c = com.example.Inner(a, top) y = Add(b, c)",
        "Inner <alpha: float = 3.0> (x, top) => (y)"
        "{ t = LeakyRelu<alpha: float = @alpha>(x) y = Clip(t, , top) }",
        "Outer <slope> (t) => (x, y) { x = com.example.Inner<alpha: float = @slope>(t) y = Neg(x) }",
        top=0.25,
    )
    x = normal(9)
    a = np.where(x < 0, x / 2, x)
    np.testing.assert_allclose(
        uif.load(source)(x), np.minimum(np.where(a < 0, 3 * a, a), 0.25) - a, rtol=1e-6
    )


def test_a_function_has_its_own_opset():
    source = with_functions("y = com.example.F(x)", "F (x) => (y) { y = Softmax(x) }", opset=11)
    np.testing.assert_allclose(uif.load(source)(np.zeros((1, 2, 2), "f")), np.full((1, 2, 2), 0.25))


def test_what_a_function_lacks_is_listed():
    source = with_functions("y = com.example.F(x)", "F (x) => (y) { y = com.example.Divine(x) }")
    with pytest.raises(UnsupportedModelError, match=r"operator com\.example\.Divine"):
        uif.load(source)


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(ValueError, match="calls itself"):
        uif.load(with_functions("y = com.example.F(x)", "F (x) => (y) { y = com.example.F(x) }"))


def test_functions_that_double_at_each_level_are_refused():
    levels = [
        f"F{n} (x) => (y) {{ t = com.example.F{n + 1}(x) y = com.example.F{n + 1}(t) }}" for n in range(40)
    ]
    with pytest.raises(ValueError, match=r"stand for \d{13} nodes"):
        uif.load(with_functions("y = com.example.F0(x)", *levels, "F40 (x) => (y) { y = Neg(x) }"))


def test_an_operator_that_we_lack_is_expanded_from_its_definition():
    nodes = 'y = SoftmaxCrossEntropyLoss<reduction="none", ignore_index=2>(x, labels, weights)'
    source = model("(float[N,4] x, int64[N] labels) => (float[] y)", nodes, weights=(4,))
    assert_agrees(source, feeds := {"x": normal(3, 4), "labels": np.array([3, 2, 0])})
    assert_written_agrees(source, feeds)


def test_a_definition_with_a_body_reads_around_it():
    nodes = """k = Neg(x) s = SplitToSequence(x)
        m = SequenceMap<body = g (float[] a) => (float[] b) { b = Mul(a, k) }>(s)"""
    assert_agrees(unary_model(f"{nodes} y = ConcatFromSequence<axis=0>(m)"), {"x": normal(3, 2)})


@pytest.mark.parametrize(
    "step", ["b = DFT(a)", "b = com.example.G(a)", "b = LeakyRelu<alpha: float = @slope>(a)"]
)
def test_the_body_of_a_definition_keeps_its_opset_functions_and_attributes(step):
    mapping = f"""F <slope> (x) => (y) {{ s = SequenceConstruct(x)
        m = SequenceMap<body = g (float[] a) => (float[] b) {{ {step} }}>(s)
        y = ConcatFromSequence<axis=0>(m) }}"""
    source = with_functions(
        "y = com.example.F<slope=0.5>(x)", mapping, "G (x) => (y) { y = Neg(x) }", opset=20
    )
    source.opset_import[0].version = 20
    assert_agrees(source, {"x": normal(1, 2, 3, 1)})


def test_the_calls_of_a_function_share_its_constants():
    function = "F (x) => (y) { c = Constant<value = float[2] {1, 2}>() y = Add(x, c) }"
    network, _ = read(with_functions("a = com.example.F(x) y = com.example.F(a)", function))
    first, second = (node.inputs[1].constant for node in network.graph.nodes)
    assert np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a, b, y = SimplifiedLayerNormalization(x, x)", "3 outputs, but gives at most 2"),
        ("a, b, c, d, y = Attention(x, x, x)", "5 outputs, but gives at most 4"),
        (f'y = Einsum<equation="{"a" * 999}">(x)', "999 letters"),
    ],
    ids=["normalization", "attention", "einsum"],
)
def test_an_expansion_is_held_to_its_form(nodes, message):
    with pytest.raises(ValueError, match=message):
        uif.load(unary_model(nodes, 24))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SoftmaxCrossEntropyLoss(x)", "takes from 2 to 3"),
        ("y = SoftmaxCrossEntropyLoss<size=1>(x, x)", "attribute size"),
        ("y = SoftmaxCrossEntropyLoss<reduction=1>(x, x)", "reduction as string"),
    ],
)
def test_a_defined_operator_is_held_to_its_form(nodes, message):
    with pytest.raises(ValueError, match=message):
        uif.load(unary_model(nodes))


def with_defaults():
    return model(
        "(float[2] x, float[N] b, float[1] c) => (float[] y)",
        "s = Add(x, b) y = Mul(s, c)",
        b=[10.0, 20],
        c=[1.0],
    )


def test_a_stored_default_can_be_fed():
    loaded, x, five = uif.load(with_defaults()), np.array([1, 2], "f"), np.full(2, 5, "f")
    assert [port.name for port in loaded.inputs] == ["x"]
    assert loaded(x, b=five).tolist() == [6, 7]
    assert loaded(x).tolist() == [11, 22]
    assert loaded.run({"x": x, "c": [2], "b": five[:1]})["y"].tolist() == [12, 14]
    assert InferenceSession(with_defaults()).run(None, {"c": [2], "x": x})[0].tolist() == [22, 44]
    with pytest.raises(TypeError, match="must be float32"):
        loaded(x, b=five.astype("d"))


def test_a_default_is_fed_after_the_file_has_gone(tmp_path):
    onnx.save(with_defaults(), path := tmp_path / "model.onnx")
    loaded = uif.load(path)
    path.unlink()
    assert loaded([1, 2], c=[2]).tolist() == [22, 44]


def test_weights_are_not_read_again_from_a_file_that_has_changed(tmp_path):
    onnx.save(with_defaults(), path := tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    loaded = uif.load(path)
    path.write_bytes(b"another")
    with pytest.raises(ValueError, match="has changed since it was loaded"):
        loaded([1, 2], c=[2])


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(places):
    source = unary_model("y = Add(x, w)")
    values, indices = (
        onnx.numpy_helper.from_array(np.array([7, 9], "f"), "w"),
        onnx.numpy_helper.from_array(np.array(places)),
    )
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    assert uif.load(source.SerializeToString())(np.zeros(1, "f")).tolist() == [[0, 7, 0], [0, 0, 9]]
    source.graph.sparse_initializer[0].dims[:] = [1, 2]
    with pytest.raises(ValueError, match="sparse tensor 'w'"):
        uif.load(source)
