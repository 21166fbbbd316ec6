"""Blocks of several steps, through the `Backend` protocol alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ops.reference import convolve

import uif_native as uif
from uif_native._backends import select
from uif_native._graph.builder import Builder
from uif_native._graph.graph import Graph, Value
from uif_native._graph.lower import lower
from uif_native._graph.sizes import Varying
from uif_native._spec.activation import RELU, Activation
from uif_native._spec.encoding import Encoding
from uif_native._spec.layer import Epilogue, Geometry, Layer
from uif_native._spec.steps import Block, Step, Tensor
from uif_native._spec.types import FLOAT32, FLOAT64, INT32, UINT8
from uif_native._spec.window import Window

PLAIN, INT8 = Encoding(FLOAT32), np.dtype("int8")
SAME = Window((3, 3), (1, 1), (1, 1), "same")


def draw(rng, *shape):
    """Small integers, so that every sum is exact."""
    return rng.integers(-3, 4, shape).astype(FLOAT32)


def layer_step(packed, geometry, x, epilogue, residual=None, encoding=PLAIN):
    parameters = {"weights": packed, "geometry": geometry, "input": encoding, "epilogue": epilogue}
    return Step("layer", (x, residual), (Tensor(epilogue.result.dtype, None),), parameters)


def matmul_step(a, b, epilogue, /, *c, **parameters):
    parameters = {"a": Encoding(a.dtype), "b": Encoding(b.dtype), "epilogue": epilogue, **parameters}
    return Step("matmul", (a, b, *c), (Tensor(epilogue.result.dtype, None),), parameters)


def linear_chain(backend, weights, length):
    geometry, x = Geometry(*weights.shape[::-1]), Tensor(FLOAT32, None, "x")
    packed, steps = backend.pack(Layer(geometry, weights, PLAIN)), []
    for _ in range(length):
        steps.append(layer_step(packed, geometry, steps[-1].outputs[0] if steps else x, Epilogue(PLAIN)))
    return backend.bind(Block([x], steps, steps[-1].outputs))


def test_two_layers_and_a_product_stay_on_the_device_at_any_size(double, gpu, rng):
    backend, geometry, x = select(gpu), Geometry(4, 4, 1, SAME), Tensor(FLOAT32, ("n", 4, "h", 5))
    weights, biases, matrix = draw(rng, 4, 4, 3, 3), [draw(rng, 4), draw(rng, 4)], draw(rng, 5, 2)
    packed = backend.pack(Layer(geometry, weights, PLAIN))  # Both layers share it.
    first = layer_step(packed, geometry, x, Epilogue(PLAIN, biases[0], RELU))
    second = layer_step(packed, geometry, *first.outputs, Epilogue(PLAIN, biases[1], residual=PLAIN), x)
    third = matmul_step(*second.outputs, Tensor(FLOAT32, (5, 2), constant=matrix), Epilogue(PLAIN, alpha=0.5))
    program = backend.bind(Block([x], [first, second, third], [*third.outputs, *first.outputs]))
    program.run([backend.allocate((1, 4, 1, 5), FLOAT32)])  # The first run sends the biases.

    for shape in ((2, 4, 6, 5), (1, 4, 3, 5)):
        host = draw(rng, *shape)
        buffer = backend.upload(host)
        tallies = ("bytes sent", "bytes fetched", "hipStreamSynchronize", "hipModuleLaunchKernel")
        before = np.array([double.count(name) for name in tallies])
        product, hidden = program.run([buffer])
        assert ([double.count(name) for name in tallies] - before).tolist() == [0, 0, 0, 3]
        expected = np.maximum(convolve(host, weights, padding=1) + biases[0][:, None, None], 0)
        assert_array_equal(hidden.numpy(), expected)
        expected = convolve(expected, weights, padding=1) + biases[1][:, None, None] + host
        assert_array_equal(product.numpy(), expected @ matrix / 2)


def test_quantized_layers_pass_bytes_between_them(gpu, rng):
    backend, geometry, x = select(gpu), Geometry(6, 6), Tensor(UINT8, (3, 6))
    weights, scales, zeros = (
        draw(rng, 6, 6).astype(INT8),
        0.5 ** np.arange(6, dtype=FLOAT32),
        np.arange(6, dtype=INT32),
    )
    packed = backend.pack(Layer(geometry, weights, Encoding(INT8, scales, zeros, 0)))
    given, between = Encoding(UINT8, 0.5, 100), Encoding(INT8, 2.0, -3)
    first = layer_step(packed, geometry, x, Epilogue(between), encoding=given)
    second = layer_step(packed, geometry, *first.outputs, Epilogue(PLAIN), encoding=between)
    host = rng.integers(0, 256, (3, 6), UINT8)
    (result,) = backend.bind(Block([x], [first, second], second.outputs)).run([backend.upload(host)])
    real = ((weights - zeros[:, None]) * scales[:, None]).T
    hidden = np.clip(np.rint((host - 100.0) / 2 @ real / 2) - 3, -128, 127)
    assert_array_equal(result.numpy(), (hidden + 3) * 2 @ real)


def test_a_long_chain_reuses_the_memory_of_its_intermediates(double, gpu, rng):
    backend, host = select(gpu), draw(rng, 7, 3)
    program, buffer = linear_chain(backend, np.roll(np.eye(3, dtype=FLOAT32), 1, 0), 10), backend.upload(host)
    before = double.count("hipMalloc")
    (result,) = program.run([buffer])
    assert double.count("hipMalloc") <= before + 2
    assert_array_equal(result.numpy(), np.roll(host, 10, 1))


def test_what_the_kernels_cannot_do_is_declined(double, gpu):
    backend, geometry, weights = select(gpu), Geometry(2, 2), np.ones((2, 2), FLOAT32)
    floats, doubles, integers, narrow = (Tensor(dtype, (2, 2)) for dtype in (FLOAT32, FLOAT64, INT32, INT8))
    plain, exact = Epilogue(PLAIN), Epilogue(Encoding(INT32))
    by_column = Encoding(INT8, np.ones(2, FLOAT32), np.zeros(2, INT32), 1)

    def packed_by(device):
        return layer_step(select(device).pack(Layer(geometry, weights, PLAIN)), geometry, floats, plain)

    for step in (
        packed_by(gpu),
        matmul_step(floats, floats, plain._replace(residual=PLAIN), floats),
        matmul_step(narrow, narrow, exact._replace(activation=RELU)),
        matmul_step(narrow, narrow, plain, b=by_column),
    ):
        assert backend.supports(step)
    for step in (
        Step("softmax", [floats], [floats], {}),
        packed_by("cpu"),
        packed_by("hip:0"),
        matmul_step(doubles, doubles, Epilogue(Encoding(FLOAT64))),
        matmul_step(integers, integers, exact),
        matmul_step(floats, floats, exact),
        matmul_step(floats, floats, Epilogue(Encoding(INT8))),
        matmul_step(floats, floats, plain, bias_by_row=True),
        matmul_step(floats, narrow, plain, b=by_column),
        matmul_step(narrow, narrow, exact._replace(activation=Activation("tanh"))),
        matmul_step(narrow, narrow, exact._replace(alpha=2.0)),
    ):
        assert not backend.supports(step)
        with pytest.raises(ValueError, match=f"{gpu} cannot run the {step.kind} step"):
            backend.bind(Block(step.inputs, [step], step.outputs))


def test_inputs_that_do_not_fit_are_refused_before_a_launch(double, gpu):
    backend = select(gpu)
    program = linear_chain(backend, np.ones((3, 3), FLOAT32), 1)
    before = double.count("hipModuleLaunchKernel")
    for inputs, error, message in [
        ([], ValueError, "takes 1 inputs, not 0"),
        ([np.ones((2, 3), FLOAT32)], TypeError, "'x' is a ndarray: upload it"),
        ([backend.allocate((2, 3), INT32)], TypeError, "'x' is int32, but must be float32"),
        (
            [backend.allocate((2, 4), FLOAT32)],
            ValueError,
            r"\(2, 4\) does not fit a layer of 3 input channels",
        ),
    ]:
        with pytest.raises(error, match=message):
            program.run(inputs)
    assert double.count("hipModuleLaunchKernel") == before


@pytest.mark.parametrize("resident", [False, True])
def test_transposed_weights_are_dequantized_by_output_channel(gpu, rng, resident):
    values, x = draw(rng, 4, 3, 2).astype(INT8), draw(rng, 1, 4, 5)
    scales, zeros = np.array([1, 0.5, 0.25], FLOAT32), np.array([0, 1, -2])
    real = (values - zeros[:, None]) * scales[:, None]
    expected = np.zeros((1, 6, 6))
    for channel, tap in np.ndindex(4, 2):
        first = channel // 2 * 3
        expected[0, first : first + 3, tap : tap + 5] += np.outer(real[channel, :, tap], x[0, channel])
    weight = uif.Quantized(values, scales, zeros, axis=1)
    weight = uif.to_device(weight, gpu) if resident else weight
    assert_array_equal(uif.ConvTranspose1d(weight, groups=2, device=gpu)(x), expected)
    result = uif.conv_transpose1d(x, weight, groups=2, device=gpu)
    assert_array_equal(result.numpy() if resident else result, expected)


def test_a_lowered_model_binds_to_the_device_unchanged(double, gpu, rng):
    weights, bias, matrix = draw(rng, 4, 4, 3, 3), draw(rng, 4), draw(rng, 5, 2)
    x = Value(FLOAT32, (Varying(), 4, Varying(), 5), "x")
    add = Builder(Graph([x]))
    hidden = add("Relu", add("Add", add("Conv", x, weights, bias, pads=[1] * 4), x))
    add.graph.finish([add("MatMul", hidden, matrix)])
    backend, host = select(gpu), draw(rng, 2, 4, 3, 5)
    (result,) = backend.bind(lower(add.graph, backend)).run([backend.upload(host)])
    padded = np.pad(host, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nohw", windows, weights) + bias[:, None, None]
    assert_array_equal(result.numpy(), np.maximum(sums + host, 0) @ matrix)

    add = Builder(Graph([x]), "odd")
    add.graph.finish([add("Softmax", x)])
    with pytest.raises(ValueError, match="Softmax node 'odd' cannot run on hip"):
        lower(add.graph, backend)
