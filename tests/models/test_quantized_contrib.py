"""ONNX Runtime's own 8-bit operators, and dynamic quantization, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime import quantization

from uif_native.onnx import InferenceSession

from .nodes import node_model
from .support import (
    assert_agrees,
    assert_close,
    model,
    normal,
    quantize_with_onnxruntime,
    reference,
    simplified,
    steps_of,
)

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
f32 = np.float32


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(dtype, *shape):
    """Of 7 bits, since without VNNI ONNX Runtime's sums of pairs saturate."""
    return integers(dtype, *shape, seed=1) // 2 + dtype(64 * (dtype == np.uint8))


def middle(dtype, offset=0):
    return dtype(offset + 128 * (dtype == np.uint8))


def one_node(op, inputs, result, fed=(0,), domain="com.microsoft.", **options):
    """The model, and its feeds. The inputs that are not `fed` are stored."""
    source, arrays = node_model(domain + op, inputs, **{"opset": 1 if domain else 25} | options)
    feeds = {f"x{i}": arrays.pop(f"x{i}") for i in fed}
    for port in [port for port in source.graph.input if port.name in arrays]:
        source.graph.input.remove(port)
        source.graph.initializer.append(onnx.numpy_helper.from_array(arrays[port.name], port.name))
    source.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(result))
    return source, feeds


def assert_same_levels(source, feeds, expected=None):
    """Only a value near a tie may differ, and by one level. Returns the steps."""
    session = InferenceSession(source)
    (actual,), (expected,) = session.run(None, feeds), expected or reference(source, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 3
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1 and errors.mean() < 0.03
    return steps_of(session, feeds)


@BYTES
@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize("fed", [(0,), (0, 3), range(7)])
def test_arithmetic(dtype, op, fed):
    zeros = [middle(dtype, n) for n in (3, -9, 5)]
    inputs = [integers(dtype, 2, 9, 31), f32(0.021), zeros[0], integers(dtype, 9, 1), f32(0.013), zeros[1]]
    inputs += [f32(0.047), zeros[2]]
    case = one_node(f"QLinear{op}", inputs, dtype, fed)
    steps = assert_same_levels(*case)
    assert len(fed) > 2 or steps == [f"Quantized{op}"]
    inputs[2::3] = dtype(0), dtype(0)
    expected = reference(*one_node(f"QLinear{op}", [*inputs[:7], dtype(0)], dtype))
    inputs[2::3] = None, None
    assert_same_levels(*one_node(f"QLinear{op}", inputs[:7], dtype), expected)


POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}


@BYTES
@pytest.mark.parametrize(
    ("op", "attributes", "step"),
    [
        ("Sigmoid", {}, "Lookup"),
        ("LeakyRelu", {}, "Lookup"),
        ("LeakyRelu", {"alpha": 0.3}, "Lookup"),
        ("AveragePool", POOL, "AveragePool"),
        ("AveragePool", {**POOL, "count_include_pad": 1, "channels_last": 1}, "AveragePool"),
        ("AveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}, "AveragePool"),
        ("AveragePool", {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER"}, "AveragePool"),
        ("GlobalAveragePool", {}, "GlobalAveragePool"),
        ("GlobalAveragePool", {"channels_last": 1}, "GlobalAveragePool"),
    ],
)
def test_activations_and_pools_stay_in_8_bits(dtype, op, attributes, step):
    inputs = [integers(dtype, 3, 7, 8, 10), f32(0.031), middle(dtype, 7), f32(0.0173), middle(dtype, -20)]
    assert set(assert_same_levels(*one_node(f"QLinear{op}", inputs, dtype, **attributes))) - {"copy"} == {
        step
    }


def test_global_pool_of_a_channels_last_image_of_unknown_rank():
    inputs = [integers(np.uint8, 3, 7, 20), f32(0.031), np.uint8(120), f32(0.0173), np.uint8(99)]
    assert_same_levels(*one_node("QLinearGlobalAveragePool", inputs, np.uint8, ranked=False, channels_last=1))


@BYTES
@pytest.mark.parametrize(
    "attributes", [{"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}, {"opset": 11}]
)
def test_softmax(dtype, attributes):
    inputs = [integers(dtype, 9, 4, 5), f32(0.03), middle(dtype, 7), f32(1 / 256), middle(dtype, -128)]
    source, feeds = one_node("QLinearSoftmax", inputs, dtype)
    source.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    assert_same_levels(source, feeds)


def test_reduce_mean():
    """ONNX Runtime defines it, but has no kernel for it."""
    x = integers(np.uint8, 9, 7, 5)
    inputs = [x, f32(0.03), np.uint8(100), f32(0.017), np.uint8(9)]
    expected = np.rint((x - 100.0).mean(axis=1) * 0.03 / 0.017 + 9).clip(0, 255).astype(np.uint8)
    assert_same_levels(*one_node("QLinearReduceMean", inputs, np.uint8, axes=[-2], keepdims=0), [expected])


@BYTES
def test_concat_where_and_max_pool(dtype):
    a, b = ([integers(dtype, 2, 6, 7, 3, seed=n), f32(0.013 * n), middle(dtype, n)] for n in (1, 2))
    y = [f32(0.013), middle(dtype, 1)]
    steps = assert_same_levels(*one_node("QLinearConcat", [*y, *a, *b], dtype, (2, 5), axis=-2))
    assert "DequantizeLinear" not in steps
    assert_same_levels(*one_node("QLinearWhere", [a[0] % 3 == 0, *a, *b, *y], dtype, (0, 1, 4)))
    assert_same_levels(*one_node("NhwcMaxPool", a[:1], dtype, **POOL, ceil_mode=1))


@BYTES
@pytest.mark.parametrize(("channels_last", "group"), [(0, 1), (1, 1), (1, 6)])
def test_convolution(dtype, channels_last, group):
    scales = np.linspace(0.01, 0.02, 6, dtype=f32)
    inputs = [integers(dtype, 2, 6, 9, 6), f32(0.02), middle(dtype, 4), weights(np.int8, 6, 6 // group, 3, 2)]
    inputs += [scales, np.zeros(6, np.int8), f32(0.11), middle(dtype), np.arange(6, dtype=np.int32) * 999]
    case = one_node("QLinearConv", inputs, dtype, channels_last=channels_last, group=group, **POOL)
    assert assert_same_levels(*case)[0] == "Conv+Quantize"


@pytest.mark.parametrize(
    ("a_type", "b_type"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]
)
@pytest.mark.parametrize("attributes", [{}, {"transB": 1, "alpha": 0.5}, {"transA": 1, "alpha": -1.0}])
@pytest.mark.parametrize("bias_shape", [None, (12,), (12, 1)])
def test_gemm(a_type, b_type, attributes, bias_shape):
    inputs = [integers(a_type, 12, 12), f32(0.02), middle(a_type, 4), weights(b_type, 12, 12)]
    inputs += [np.linspace(0.01, 0.02, 12, dtype=f32), np.full(12, middle(b_type))]
    inputs.append(bias_shape and integers(np.int16, *bias_shape).astype(np.int32))
    assert_agrees(*one_node("QGemm", inputs, f32, **attributes), 1e-5)
    steps = assert_same_levels(*one_node("QGemm", [*inputs, f32(0.13), middle(a_type)], a_type, **attributes))
    assert "transA" in attributes or len(steps) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("shape", [(), (5,)])
def test_its_own_quantize_and_dequantize(dtype, shape):
    scale = (np.abs(normal(*shape)) + f32(1)) / f32(np.iinfo(dtype).max)
    encoding, axis = [scale, integers(dtype, *shape) // 2], {"axis": 0} if shape else {}
    assert_agrees(*one_node("QuantizeLinear", [normal(5, 40), *encoding], dtype, **axis), 0)
    assert_agrees(*one_node("DequantizeLinear", [integers(dtype, 5, 40), *encoding], f32, **axis), 0)


def test_product_of_16_bit_integers():
    inputs = [integers(np.int16, 2, 3, 7), integers(np.int16, 7, 5)]
    assert_agrees(*one_node("MatMulInteger16", inputs, np.int32), 0)


@BYTES
@pytest.mark.parametrize("channels", [(), (1,), (70,)])
@pytest.mark.parametrize("rows", [(), (1,), (2, 9), (0,)])
def test_dynamic_products_are_fused(dtype, channels, rows):
    b, scale, zero = weights(dtype, 33, 70), np.abs(normal(*channels)), weights(dtype, *channels)
    for zero_point, bias in ((zero, normal(70)), (None, None)):
        feeds = [integers(np.uint8, *rows, 33), b, f32(0.3), scale, np.uint8(7), zero_point, bias]
        case = one_node("MatMulIntegerToFloat", feeds, f32, (0, 2, 4))
        assert set(steps_of(assert_agrees(*case, 1e-6), case[1])) <= {"MatMulInteger", "Scale"}
        case = one_node("DynamicQuantizeMatMul", [normal(*rows, 33), b, scale, zero_point, bias], f32)
        steps = steps_of(assert_agrees(*case, 1e-6), case[1])
        assert set(steps) <= {"DynamicQuantizeLinear", "MatMulInteger", "Scale", "copy"}


def test_dynamic_product_with_everything_fed():
    inputs = [normal(2, 3, 33), weights(np.int8, 33, 9), np.abs(normal(9)), weights(np.int8, 9), normal(9)]
    assert_agrees(*one_node("DynamicQuantizeMatMul", inputs, f32, range(5)), 1e-6)


@pytest.mark.parametrize(
    ("product", "weight_shape", "scale", "fuses"),
    [
        ("MatMulInteger(q, w, z, middle)", (6, 6), (6,), True),
        ("MatMulInteger(q, w, z, wz)", (6, 6), (6, 1), False),
        ("MatMulInteger(q, w, z, wz)", (6, 6), (1, 1, 1, 1, 1), False),
        ("ConvInteger<pads = [1, 1, 1, 1]>(q, w, z, wz)", (6, 6, 3, 3), (6, 1, 1), True),
        ("ConvInteger<pads = [1, 1, 1, 1], group = 6>(q, w, z, wz)", (6, 1, 3, 3), (), True),
        ("ConvInteger(padded, w, z, wz)", (6, 6, 3, 3), (), True),
        ("ConvInteger(q, w, z, wz)", (6, 6, 1, 1), (6,), False),
    ],
)
@pytest.mark.parametrize("residual", [(6, 6, 6), (3, 2, 6, 6, 6)])
def test_written_out_scaling_joins_the_product(product, weight_shape, scale, fuses, residual):
    body = f"""q, s, z = DynamicQuantizeLinear(x)  padded = Pad(q, border)  sums = {product}
        real = Cast<to = 1>(sums)  both = Mul(s, ws)  scaled = Mul(real, both)  biased = Add(bias, scaled)
        joined = Add(biased, r)  y = Relu(joined)"""
    constants = {"w": weights(np.uint8, *weight_shape), "wz": np.uint8(120), "ws": scale, "bias": scale}
    constants["middle"] = np.uint8(128)
    source = model("(float[n,c,h,v] x, float[] r) => (float[] y)", body, border=[0, 0, 1, 1] * 2, **constants)
    feeds = {"x": normal(2, 6, 6, 6), "r": 100 * normal(*residual)}
    steps = steps_of(assert_agrees(source, feeds, 1e-6), feeds)
    assert ("Cast" not in steps) == fuses
    assert not fuses or steps[-1].endswith("Integer+Add+relu")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QLinearSigmoid", [np.uint8([1]), f32(1), None, None], {}, "lacks its input 'scale'"),
        ("QLinearConcat", [f32(1), np.uint8(0), np.uint8([1]), f32(1)], {"axis": 0}, "2 inputs"),
        ("DynamicQuantizeMatMul", [normal(2, 3), weights(np.int8, 4, 5), f32(1)], {}, "4 by 5 matrix"),
    ],
)
def test_malformed_nodes_are_refused(op, inputs, attributes, message):
    source, feeds = one_node(op, inputs, f32, **attributes)
    with pytest.raises(ValueError, match=message):
        InferenceSession(source).run(None, feeds)


def network():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  b = LeakyRelu<alpha = 0.1>(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1], group = 8>(c, w2)  e = Sigmoid(d)  f = Mul(c, e)  g = Add(f, c)
        h = Concat<axis = 1>(g, c)  i = AveragePool<kernel_shape = [2, 2]>(h)  j = GlobalAveragePool(i)
        k = Flatten(j)  l = Gemm<transB = 1>(k, w3, b3)  m = MatMul(l, w4)  y = Add(m, b4)"""
    sizes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (24, 16), "b3": (24,), "w4": (24, 10)}
    source = model("(float[n,3,12,12] x) => (float[n,10] y)", body, b4=(10,), **sizes)
    del source.opset_import[1:]
    return source


def optimized(source, folder, level="ORT_ENABLE_ALL"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 4
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(source, options)
    return (folder / "optimized.onnx").read_bytes()


def operators_of(source):
    return {node.op_type for node in onnx.load_from_string(source).graph.node}


@pytest.mark.parametrize("form", [quantization.QuantFormat.QOperator, quantization.QuantFormat.QDQ])
def test_a_statically_quantized_network_stays_in_8_bits(form, tmp_path):
    feeds = {"x": normal(4, 3, 12, 12)}
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    source = quantize_with_onnxruntime(
        network().SerializeToString(), tmp_path, [feeds["x"]], quant_format=form, **options
    )
    saved = optimized(source, tmp_path)
    assert {"QLinearAdd", "QLinearConcat", "QGemm", "QLinearAveragePool"} <= operators_of(saved)
    for each in (source, saved):
        steps = steps_of(assert_agrees(each, feeds, 0.02), feeds)
        assert steps.count("QuantizeLinear") == steps.count("DequantizeLinear") == 1
    assert_close(reference(simplified(saved), feeds)[0], reference(saved, feeds)[0], 0.02)


@pytest.mark.parametrize("weight_type", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
def test_a_dynamically_quantized_network(weight_type, tmp_path):
    path, feeds = tmp_path / "dynamic.onnx", {"x": normal(4, 3, 12, 12)}
    quantization.quantize_dynamic(network(), path, weight_type=weight_type, reduce_range=True)
    saved = optimized(path.read_bytes(), tmp_path, "ORT_ENABLE_EXTENDED")  # The last level suits one CPU.
    assert "DynamicQuantizeMatMul" in operators_of(saved)
    for each in (path.read_bytes(), saved):
        assert "Cast" not in steps_of(assert_agrees(each, feeds, 0.02), feeds)  # A tie may move one level.


@pytest.mark.parametrize("options", [{}, {"unidirectional": 1}, {"scale": 0.1}])
@pytest.mark.parametrize("mask", [None, np.int32([5, 3]), np.int32([[1, 0, 1, 1, 1], [0, 1, 1, 0, 1]])])
def test_attention(options, mask):
    inputs = [integers(np.uint8, 2, 5, 16), weights(np.int8, 16, 48), normal(48), f32(0.01)]
    inputs += [np.linspace(0.005, 0.01, 48, dtype=f32), mask, np.uint8(120), np.zeros(48, np.int8)]
    assert_agrees(*one_node("QAttention", inputs, f32, (0, 3, 6), num_heads=2, **options), 1e-5)


def test_attention_with_a_past():
    inputs = [
        integers(np.uint8, 2, 1, 16),
        weights(np.uint8, 16, 48),
        normal(48),
        f32(0.01),
        f32(0.007),
        None,
    ]
    inputs += [np.uint8(120), np.uint8(131), normal(2, 2, 2, 3, 8)]
    assert_agrees(
        *one_node("QAttention", inputs, f32, (0, 8), outputs=2, num_heads=2, unidirectional=1), 1e-5
    )


@pytest.mark.parametrize("has_segments", [True, False])
def test_embeddings_are_gathered_in_8_bits(has_segments):
    ids = np.int32([[3, 19, 0], [7, 7, 1]])
    shapes = [(20, 8), (5, 8), (2, 8), (8,), (8,)]
    tables = [
        (integers(np.uint8, *x, seed=n), f32(0.01 * n), np.uint8(99 + n)) for n, x in enumerate(shapes, 1)
    ]
    if not has_segments:
        tables[2] = None, None, None
    values, scales, zeros = zip(*tables, strict=True)
    inputs = [
        ids,
        ids % 2 if has_segments else None,
        *values,
        np.int32([[1, 1, 1], [1, 1, 0]]),
        *scales,
        *zeros,
    ]
    source, feeds = one_node("QEmbedLayerNormalization", inputs, f32, (0, 7), outputs=2, epsilon=1e-5)
    steps = steps_of(assert_agrees(source, feeds, 1e-5), feeds)
    assert steps.count("DequantizeLinear") == 2  # of the words and the places
