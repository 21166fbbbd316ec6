"""The types that are held in others: narrow numbers, strings and maps."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import uif_native as uif
from uif_native._graph import texts
from uif_native.onnx import InferenceSession

from .support import model, normal, reference, simplified, unary_model

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NARROW = [code for code in onnx.TensorProto.DataType.values() if code == 10 or code >= 16]


@pytest.mark.parametrize(
    "like",
    [
        "like = Cast<to=10>(x)",
        "like = Identity(half)",
        "like = Mul(half, half)",
        "like = RMSNormalization(x, half)",
        "pair = Concat<axis=0>(half, half) like = OneHot(x, size, pair)",
        "like = ConstantOfShape<value=float16[1] {0}>(size)",
        "like = If<then_branch = g () => (float16[] a) { a = Neg(half) },"
        " else_branch = g () => (float16[] b) { b = Abs(half) }>(c)",
    ],
)
def test_cast_like_float16_rounds(like):
    nodes = f"{like} h = CastLike(x, like) y = CastLike(h, x)"
    source = model("(float[2] x, bool c) => (float[] y)", nodes, half=np.ones(1, "e"), size=[1])
    assert uif.load(source)([2049, 70000], True).tolist() == [2048, np.inf]


@pytest.mark.parametrize(
    "like",
    [
        "like = Cast<to=1>(half)",
        "n, like = LayerNormalization(half, half)",
        "n, like, v = BatchNormalization<training_mode=1>(half, half, half, x, x)",
        "like = RMSNormalization(half, x)",
    ],
)
def test_a_float32_result_ends_the_narrow_type(like):
    source = unary_model(f"{like} y = CastLike(x, like)", half=np.ones(1, "e"))
    assert uif.load(source)([2049.0]).tolist() == [2049]


@pytest.mark.parametrize(
    "node", ["Max(x, x)", "Less(x, x)", "ArgMax(x)", 'ScatterElements<reduction="add">(x, places, x)']
)
def test_nothing_computes_on_the_handles_of_strings(node):
    with pytest.raises(ValueError, match="'x' holds strings"):
        uif.load(model("(string[2] x) => (string[] y)", f"y = {node}", places=[1, 0]))


def test_tables_that_print_alike_are_told_apart():
    keys = np.arange(2000)
    source = model("() => (int64[] y, int64[] z)", "", x=[1000])
    source.opset_import.add(domain="ai.onnx.ml", version=4)
    for name, values in (("y", keys), ("z", np.where(keys == 1000, 7, keys))):
        tables = {"keys_tensor": keys, "values_tensor": values}
        tensors = {key: onnx.numpy_helper.from_array(x) for key, x in tables.items()}
        source.graph.node.append(
            onnx.helper.make_node("LabelEncoder", ["x"], [name], domain="ai.onnx.ml", **tensors)
        )
    assert [x.item() for x in uif.load(source)()] == [1000, 7]


def test_a_bfloat16_model():
    w, x = normal(8, 3).astype(BFLOAT16), normal(2, 8).astype(BFLOAT16)
    source = model("(bfloat16[N,8] x) => (bfloat16[] y)", "p = MatMul(x, w) y = Relu(p)", w=w)
    expected = np.maximum(x.astype("d") @ w.astype("d"), 0).astype(BFLOAT16)
    for each in (source, simplified(source)):
        loaded = uif.load(each)
        assert loaded.inputs[0].dtype == loaded.outputs[0].dtype == loaded(x).dtype == BFLOAT16
        np.testing.assert_array_equal(loaded(x), expected)
    with pytest.raises(TypeError, match="must be bfloat16, not float32"):
        loaded(x.astype("f"))


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("code", NARROW, ids=onnx.TensorProto.DataType.Name)
def test_every_narrow_weight_is_read(code, raw):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    bits = min((ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits, 7)
    values = (np.arange(7, dtype=f"u{dtype.itemsize}") * 37 % 2**bits).view(dtype)
    tensor = (
        onnx.numpy_helper.from_array(values, "w") if raw else onnx.helper.make_tensor("w", code, [7], values)
    )
    source = model("() => (float[] y)", "y = Cast<to=1>(w)", 28)
    source.graph.initializer.append(tensor)
    np.testing.assert_array_equal(uif.load(source)(), onnx.numpy_helper.to_array(tensor).astype("f"))
    source.graph.initializer[0].dims[0] = 70
    with pytest.raises(ValueError, match="tensor 'w'"):
        uif.load(source)


@pytest.mark.parametrize("to", ["16", "17", "17, saturate=0", "18", "19", "20, saturate=0"])
def test_rounding_and_back_is_as_in_onnx_runtime(to):
    source = unary_model(f"n = Cast<to={to}>(x) y = Cast<to=1>(n)", 21)
    x = np.append(normal(200) * 2.0 ** np.arange(-20, 20, 0.2), [0, np.nan, 1e30]).astype("f")
    np.testing.assert_array_equal(uif.load(source)(x), reference(source, {"x": x})[0])
    np.testing.assert_array_equal(uif.load(simplified(source))(x), reference(source, {"x": x})[0])


WORDS = np.array([["día", ""], ["two words", "día"]], object)


def with_words(outputs, nodes):
    source = model(f"(string[N,2] x) => ({outputs})", nodes, 20, twice=[2, 1])
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.array([["día", "noche"]], object), "w"))
    return source


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("string[] y", "c = Concat<axis=0>(x, w) t = Transpose(c) y = Tile(t, twice)"),
        ("string[] y, bool[] e", "e = Equal(x, w) y = Where(e, x, w)"),
        ("bool[] y", "a = StringConcat(x, w) b = StringConcat(w, x) y = Equal(a, b)"),
        ("string[] y, int64[] n", "y, n = StringSplit(x)"),
        ("string[] y", "s = Shape(x) y = Cast<to=8>(s)"),
        ("bool[] y", 'y = RegexFullMatch<pattern="\\\\w+ \\\\w+">(x)'),
    ],
)
def test_strings(outputs, nodes):
    source = with_words(outputs, nodes)
    expected = [x.tolist() for x in reference(source, {"x": WORDS})]
    for feed in (WORDS, WORDS.astype(str), WORDS.tolist()):
        assert [x.tolist() for x in InferenceSession(source).run(None, {"x": feed})] == expected
    assert [x.tolist() for x in reference(simplified(source), {"x": WORDS})] == expected


def test_numbers_and_strings_convert_as_in_onnx_runtime():
    source = model("(float[N] x) => (string[] s, float[] y)", "s = Cast<to=8>(x) y = Cast<to=1>(s)")
    x = np.array([0.1, -3, 1e-9, 123456789, np.inf, -np.inf, np.nan], "f")
    for actual, expected in zip(uif.load(source)(x), reference(source, {"x": x}), strict=True):
        np.testing.assert_array_equal(actual, expected)
    parse = uif.load(model("(string[N] s) => (int64[] y)", "y = Cast<to=7>(s)"))
    assert parse(["9007199254740993", "-4"]).tolist() == [2**53 + 1, -4]
    with pytest.raises(ValueError, match="'four' is not a number"):
        parse(["four"])
    with pytest.raises(TypeError, match="input 's': expected strings, not 4"):
        parse([4])


def test_the_strings_of_a_run_are_forgotten():
    loaded = uif.load(with_words("string[] y", "y = StringConcat(x, w)"))
    inside = uif.load(unary_model("s = Cast<to=8>(x) y = Cast<to=1>(s)"))
    before = len(texts._lasting.objects)
    assert loaded([["a new", "pair"]]).tolist() == [["a newdía", "pairnoche"]]
    assert inside([1.25]).tolist() == [1.25]
    assert len(texts._lasting.objects) == before


def classical(signature, nodes):
    source = model(signature, nodes)
    source.opset_import.add(domain="ai.onnx.ml", version=1)
    return source


def test_dictionaries_come_in_and_go_out():
    nodes = """v = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b", "c"]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[5, 6, 7]>(v)"""
    source = classical("(map(string, float) x) => (seq(map(int64, float)) y)", nodes)
    session, feeds = InferenceSession(source), {"x": {"c": 2.5, "a": 1.0}}
    assert session.run(None, feeds) == reference(source, feeds) == [[{5: 1, 6: 0, 7: 2.5}]]
    assert session.get_outputs()[0].type == "seq(map(int64,tensor(float)))"


@pytest.mark.parametrize("form", ['map_form="DENSE"', 'map_form="SPARSE", max_map=5'])
@pytest.mark.parametrize("target", ["float", "int64", "string"])
def test_cast_map(target, form):
    nodes = f'y = ai.onnx.ml.CastMap<cast_to="TO_{target.upper()}", {form}>(x)'
    source, feeds = classical(f"(map(int64, float) x) => ({target}[] y)", nodes), {"x": {3: 2.5, 1: -1.0}}
    assert InferenceSession(source).run(None, feeds)[0].tolist() == reference(source, feeds)[0].tolist()
