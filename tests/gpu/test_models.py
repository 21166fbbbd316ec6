"""Whole models on a GPU, against ONNX Runtime."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import minilm
import numpy as np
import onnx
import pytest
from models import architectures as nets
from models.random_graphs import random_graph
from models.support import (
    assert_close,
    export,
    model,
    normal,
    quantize_with_onnxruntime,
    reference,
    unary_model,
)
from models.test_random_graphs import assert_same, random_model
from onnxruntime.transformers.float16 import convert_float_to_float16

import uif_native as uif
from uif_native._backends.gpu import program
from uif_native._backends.gpu.backend import GpuBackend

TALLIES = (
    "hipMemcpy",
    "bytes sent",
    "bytes fetched",
    "hipModuleLaunchKernel",
    "hipMalloc",
    "hipStreamSynchronize",
)


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[0, length // 2 + 1 :] = 0
    return [np.random.default_rng(length).integers(3, 99, (batch, length)), mask, 1 - mask]


def images(batch, size):
    return [normal(batch, 3, size, size + 3)]


@functools.cache
def narrow(name):
    """A narrow form of ResNet-50, MobileNetV2 or MiniLM, and a maker of its inputs."""
    if name == "minilm":
        return onnx.load_from_string(minilm.exported()), tokens
    module = nets.seeded(getattr(nets, name))
    return onnx.load_from_string(export(module, images(1, 20)[0], dynamic=True)), images


def assert_agrees(loaded, source, inputs, tolerance=1e-4):
    feeds = {port.name: x for port, x in zip(loaded.inputs, inputs, strict=True)}
    for actual, expected in zip(loaded.run(feeds).values(), reference(source, feeds), strict=True):
        assert_close(actual, expected, tolerance)


def devices_of(loaded, *inputs):
    return [step.device for step in loaded.plan(*inputs)]


def tally(double, work):
    before = [double.count(name) for name in TALLIES]
    work()
    return {name: double.count(name) - count for name, count in zip(TALLIES, before, strict=True)}


each_network = pytest.mark.parametrize("name", ["resnet", "mobilenet", "minilm"])


@each_network
def test_three_networks_need_no_step_on_the_cpu(device, name):
    source, inputs = narrow(name)
    loaded = uif.load(source, device=device)
    for sizes in ((1, 17), (2, 21), (1, 17)):
        assert_agrees(loaded, source, inputs(*sizes))
        assert set(devices_of(loaded, *(x.shape for x in inputs(*sizes)))) == {device}
    assert repr(loaded).endswith(f"on {device}>")


@each_network
@pytest.mark.parametrize("how", ["converted", "asked"])
def test_three_networks_in_float16(device, name, how):
    source, inputs = narrow(name)
    if how == "asked":
        loaded = uif.load(source, device=device, precision="float16")
    else:
        loaded = uif.load(convert_float_to_float16(source, keep_io_types=True), device=device)
    assert_agrees(loaded, source, inputs(2, 18), 1e-2)
    assert set(devices_of(loaded, *inputs(2, 18))) == {device}
    with pytest.raises(AssertionError):  # It did not run in float32.
        assert_agrees(loaded, source, inputs(2, 18), 1e-5)


# ResNet has 12 convolutions, 2 pools and the classifier, and MobileNet 7, 1 and 1. MiniLM has 6 layers,
# 3 launches for attention, 3 normalisations, 3 embeddings and their 2 sums, 3 for the mask, and 4 copies into
# the parcel that goes out.
@pytest.mark.parametrize(("name", "launches"), [("resnet", 15), ("mobilenet", 9), ("minilm", 24)])
def test_a_run_is_one_copy_in_its_launches_and_one_copy_out(double, gpu, name, launches):
    source, inputs = narrow(name)
    loaded = uif.load(source, device=gpu)
    loaded(*inputs(2, 24))
    for feeds in (inputs(2, 24), inputs(1, 19)):  # A shape that it has seen, and a new one.
        results = []
        counts = tally(double, lambda: results.extend(loaded.run(dict(zip(loaded._names, feeds))).values()))  # noqa: B023, B905
        assert (counts["hipMemcpy"], counts["hipMalloc"], counts["hipStreamSynchronize"]) == (2, 0, 0)
        assert counts["hipModuleLaunchKernel"] == launches
        slack = 2048 * (name == "minilm")  # Positions, and a place for each bad index.
        assert 0 <= counts["bytes sent"] - sum(x.nbytes for x in feeds) <= slack * 2
        assert 0 <= counts["bytes fetched"] - sum(x.nbytes for x in results) <= slack


def test_a_float16_model_runs_on_the_float16_kernels_with_half_the_traffic(double, gpu):
    source, (x,) = convert_float_to_float16(narrow("resnet")[0]), images(1, 20)
    loaded, kernels = uif.load(source, device=gpu), ("conv_float16_64", "conv_float32_64")
    loaded(x.astype(np.float16))
    before = [double.count(name) for name in kernels]
    counts = tally(double, lambda: loaded(x.astype(np.float16)))
    assert [double.count(name) - count for name, count in zip(kernels, before, strict=True)] == [12, 0]
    assert (counts["hipModuleLaunchKernel"], counts["bytes sent"], counts["bytes fetched"]) == (
        15,
        x.nbytes // 2,
        20,
    )


def test_float16_leaves_in_float32_what_it_cannot_hold(gpu):
    body = """
        h = MatMul(x, w)  squares = Mul(h, h)  energy = ReduceSum(squares)
        masked = Add(h, lowest)  weights = Softmax(masked)  huge = MatMul(h, large)
    """
    weights = {"w": np.eye(4) * 100, "lowest": np.full(4, np.finfo("f").min), "large": np.eye(4) * 1e6}
    source = model("(float[2,4] x) => (float[] energy, float[] weights, float[] huge)", body, **weights)
    assert_agrees(uif.load(source, device=gpu, precision="float16"), source, [normal(2, 4) * 10], 2e-3)


@pytest.mark.parametrize("guard", ["Add", "Max", "Clip"])
@pytest.mark.parametrize("between", ["Identity", "Softmax"])
def test_float16_keeps_an_epsilon(gpu, guard, between):
    body = f"h = MatMul(x, w)  p = {between}(h)  safe = {guard}(p, epsilon)  y = Log(safe)"
    source = unary_model(body, w=np.eye(2), epsilon=1e-12)
    assert_agrees(uif.load(source, device=gpu, precision="float16"), source, [np.float32([[0, 50]])], 1e-3)


def test_a_step_that_the_device_lacks_runs_on_the_cpu(gpu):
    body = "a = Conv(x, w)  b = CumSum(a, axis)  c = Conv(b, w)  d = Atan(a)  e = Add(c, d)  y = Mul(e, a)"
    source = unary_model(body, w=(4, 4, 1, 1), axis=np.array(2))
    loaded = uif.load(source, device=gpu)
    for size in (3, 6, 3):
        assert_agrees(loaded, source, [normal(1, 4, size, 5)])
    steps = [(step.operator, step.device) for step in loaded.plan((1, 4, 3, 5)) if step.algorithm != "copy"]
    assert steps == [("Conv", gpu), ("CumSum", "cpu"), ("Atan", "cpu"), ("Conv+Add", gpu), ("Mul", gpu)]


def test_a_size_may_depend_on_the_values(gpu):
    body = """
        h = MatMul(x, w)  s = Greater(h, zero)  n = NonZero(s)
        p = Transpose(n)  g = GatherND(h, p)  y = Exp(g)
    """
    source = model("(float[3,4] x) => (float[] y)", body, w=np.eye(4), zero=0.0)
    loaded = uif.load(source, device=gpu)
    for x in (normal(3, 4), normal(3, 4, seed=1), -np.ones((3, 4), "f"), normal(3, 4)):
        assert_close(loaded(x), np.exp(x[x > 0]))


@pytest.mark.parametrize(
    "architecture", [x for x in nets.INPUT_SHAPES if x not in (nets.resnet, nets.mobilenet)]
)
def test_other_architectures(gpu, architecture):
    x = normal(1, *nets.INPUT_SHAPES[architecture][1:])
    source = export(nets.seeded(architecture), x)
    loaded = uif.load(source, device=gpu)
    assert_agrees(loaded, source, [x])
    assert set(devices_of(loaded)) == {gpu}


def test_a_quantized_network_keeps_its_bytes_on_the_device(gpu, tmp_path):
    (x,) = images(1, 20)
    source = quantize_with_onnxruntime(export(nets.seeded(nets.resnet), x), tmp_path, [x], per_channel=True)
    loaded = uif.load(source, device=gpu)
    assert_agrees(loaded, source, [x], 0.03)
    assert set(devices_of(loaded)) == {gpu}


def test_slopes_and_a_residual_that_is_wider_than_the_layer(gpu):
    body = """
        a = Conv(x, w)  b = PRelu(a, slopes)  m = GlobalMaxPool(b)
        c = Conv(m, w)  d = Add(c, b)  y = Tanh(d)
    """
    source = unary_model(body, w=(9, 9, 1, 1), slopes=(9, 1, 1))
    assert_agrees(uif.load(source, device=gpu), source, [normal(2, 9, 3, 4) / 4])


def test_random_networks(gpu, rng):
    for _ in range(12):
        source = random_model(rng)
        assert_agrees(uif.load(source, device=gpu), source, [normal(2, 2, 5, 5)])


@pytest.mark.parametrize("first", [0, 20])
def test_random_graphs_at_changing_sizes(gpu, first):
    for seed in range(first, first + 20):
        check_random_graph(gpu, seed)


def test_random_graphs_in_many_stages_whose_recordings_make_way(gpu, monkeypatch, rng):
    supports = GpuBackend.supports
    monkeypatch.setattr(program, "MOST_RECORDINGS", 1)
    monkeypatch.setattr(
        GpuBackend,
        "supports",
        lambda backend, step: supports(backend, step) and (step.kind == "layer" or rng.random() < 0.6),
    )
    for seed in range(40, 50):
        check_random_graph(gpu, seed)


def check_random_graph(device, seed):
    source, feeds, outputs = random_graph(seed)
    loaded = uif.load(source, device=device, precision="strict")
    for run in (*range(len(feeds)), 0):
        for actual, output in zip(loaded.run(feeds[run]).values(), outputs, strict=True):
            assert_same(actual, output.arrays[run], f"seed {seed}, run {run}, output {output}")


def test_a_bad_index_is_quoted_and_the_next_run_works(gpu):
    source = model("(int64[N] ids) => (float[] y)", "rows = Gather(table, ids)  y = Relu(rows)", table=(5, 3))
    loaded = uif.load(source, device=gpu)
    for bad in (5, -6, 2**40):
        with pytest.raises(ValueError, match=f"Gather node .*the index {bad} is out of range .* size 5"):
            loaded(np.array([0, bad]))
        assert_agrees(loaded, source, [np.array([4, -5])])


def test_feeds_that_do_not_fit_are_refused_by_the_nodes_name(gpu):
    loaded = uif.load(unary_model("[mix] a = MatMul(x, w)  [sum] y = Max(a, x)", w=(3, 2)), device=gpu)
    with pytest.raises(ValueError, match=r"MatMul node 'mix'.*\(2, 4\) does not fit a layer of 3"):
        loaded(normal(2, 4))
    with pytest.raises(ValueError, match="Max node 'sum'"):
        loaded(normal(2, 3))
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        loaded(uif.to_device(normal(2, 3), gpu))


def test_each_result_is_the_callers_own(gpu):
    signature = "(float[N] x) => (float[] a, float[] b, float[] same, int64[] size, float[] stored)"
    body = "a = Relu(x)  b = Identity(a)  same = Identity(x)  size = Shape(x)  stored = Identity(w)"
    source, x = model(signature, body, w=(2,)), normal(3)
    loaded = uif.load(source, device=gpu)
    results = loaded(x)
    assert not np.shares_memory(results[0], results[1]) and not np.shares_memory(results[2], x)
    for result in results:
        result[...] = 7
    assert_agrees(loaded, source, [normal(3)])


def test_threads_share_a_model(gpu):
    weights, start = normal(5, 5), threading.Barrier(4)
    loaded = uif.load(unary_model("a = MatMul(x, w)  b = Sin(a)  y = Add(b, a)", w=weights), device=gpu)

    def work(rows):
        start.wait()
        for seed in range(5):
            x = normal(rows + seed, 5)
            assert_close(loaded(x), np.sin(x @ weights) + x @ weights)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_memory_is_shared_by_steps_and_shapes_and_freed_with_the_model(double, gpu, monkeypatch):
    monkeypatch.setattr(program, "MOST_RECORDINGS", 3)
    body = " ".join(
        f"{'y' if i == 9 else f'v{i}'} = MatMul({f'v{i - 1}' if i else 'x'}, w)" for i in range(10)
    )
    uif.devices()
    before = double.live_allocations()
    loaded = uif.load(unary_model(body, w=np.roll(np.eye(3), 1, 1)), device=gpu)
    for rows in (*range(1, 9), 1, 8):
        np.testing.assert_array_equal(loaded(normal(rows, 3)), np.roll(normal(rows, 3), 10, 1))
    assert (
        double.live_allocations() == before + 3
    )  # The weights, and two blocks that the layers take in turn.
    del loaded
    assert double.live_allocations() == before


def test_a_model_survives_a_lack_of_memory(double, monkeypatch):
    double.plug(monkeypatch, "gfx1030", memory=2**20)
    loaded = uif.load(unary_model("a = Relu(x)  y = Neg(a)"), device="hip")
    assert loaded(np.ones(5, "f")).tolist() == [-1] * 5
    with pytest.raises(MemoryError):
        loaded(np.ones(200_000, "f"))
    assert loaded(np.ones(5, "f")).tolist() == [-1] * 5
