"""Behaviour as a guest in someone's process: threads, fork, memory, and foreign arrays."""

import concurrent.futures
import inspect
import os
import pickle
import sys
import threading

import numpy as np
import pytest

import uif_native as uif
from uif_native._core import layers

from .memory import ARRANGEMENTS, run_python
from .reference import FLOATS, assert_close, convolve, sample

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MEGABYTES = """
def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024
"""


def run_measuring(source):
    return run_python(MEGABYTES.replace("\n", "\n        ") + source)


@pytest.mark.parametrize("algorithm", ["auto", "measure"])
def test_eight_threads_share_one_layer(rng, variant, threads, algorithm):
    weight = sample(rng, (24, 16, 3, 3))
    layer, start = uif.Conv2d(weight, padding=1, algorithm=algorithm), threading.Barrier(8)
    inputs = [sample(rng, (1, 16, 20 + index % 3, 21), FLOATS[index % 4 == 0]) for index in range(8)]

    def work(x):
        start.wait()
        return [layer(x) for _ in range(10)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, results in zip(inputs, pool.map(work, inputs), strict=True):
            expected = convolve(x, weight, padding=1)
            for result in results:
                assert_close(result, expected, x.dtype, 2e-5)


@pytest.mark.parametrize("call", ["uif.matmul(a, a)", "layer(a)", "uif.conv1d(a, a[:, :, None])"])
def test_the_gil_is_released_for_real_work(call):
    # With switching off, the main thread runs again only if the worker lets go of the GIL.
    run_python(f"""
        import sys, threading
        a = np.ones((300, 300), np.float32)
        layer, stop = uif.Linear(a), []
        {call}
        sys.setswitchinterval(1000)
        def work():
            for _ in range(2000):
                if stop:
                    return stop.append("seen")
                {call}
        thread = threading.Thread(target=work)
        thread.start()
        stop.append("asked")
        thread.join()
        assert stop == ["asked", "seen"]
    """)


def test_exit_while_daemon_threads_compute():
    run_python("""
        import threading, time
        a = np.ones((100, 100), np.float32)
        matmul, layer = uif.matmul, uif.Linear(a)
        def work():
            while True:
                layer(matmul(a, a))
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_call_and_during_one():
    run_python("""
        import os, signal, threading, time
        uif.set_num_threads(3)
        a, x = np.ones((150, 150), np.float32), np.ones((1, 96, 9, 9), np.float32)
        weight = np.ones((96, 96, 3, 3), np.float32)
        shared, stop, wrong = [uif.Conv2d(weight)], [], []

        def is_right():
            return (uif.matmul(a, a) == 150).all() and np.allclose(shared[0](x), 864, 1e-4)

        def work():
            while not stop:
                shared[0] = uif.Conv2d(weight, algorithm="measure")  # so that forks meet packing and timing
                wrong.extend([] if is_right() else [1])

        def check_child():
            child = os.fork()
            if child == 0:
                signal.alarm(20)
                os._exit(0 if is_right() else 1)
            assert os.waitpid(child, 0)[1] == 0

        assert is_right()
        check_child()
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        for _ in range(15):
            time.sleep(0.002)
            check_child()
        stop.append(True)
        thread.join()
        assert is_right() and not wrong
    """)


@on_linux
@pytest.mark.parametrize("count", [1, 3])
def test_scratch_does_not_grow_with_the_input(variant, count):
    run_measuring(f"""
        uif.set_num_threads({count})
        x, out = np.ones((1, 8, 64, 64, 64), np.float32), np.ones((1, 1, 64, 64, 64), np.float32)
        wide, wide_out = np.ones((2, 1, 16, 3, 250_000), np.float32)
        conv3d, before = uif.conv3d, megabytes("VmRSS")
        with uif.use_variant("{variant}"):
            for algorithm in ("auto", "direct"):
                conv3d(x, np.ones((1, 8, 5, 5, 5), np.float32), padding=2, out=out, algorithm=algorithm)
                assert np.allclose(out[0, 0, [32, 0], [32, 0], [32, 0]], [1000, 216], 2e-5)
            if {count} == 1:  # Even one row of this image is larger than a cache.
                for groups, algorithm in [(1, "direct"), (1, "winograd"), (16, "auto")]:
                    weight = np.ones((16, 16 // groups, 3, 3), np.float32)
                    uif.conv2d(wide, weight, padding=1, groups=groups, algorithm=algorithm, out=wide_out)
        assert megabytes("VmHWM") - before < 32, megabytes("VmHWM") - before
    """)


@on_linux
def test_one_layer_on_2000_image_sizes():
    run_measuring("""
        layer = uif.Conv2d(np.ones((8, 8, 3, 3), np.float32), padding=1, layout="NHWC")
        image = np.ones((1, 40, 50, 8), np.float32)
        layer(image)
        before = megabytes("VmRSS")
        for height, width in np.ndindex(40, 50):
            assert layer(image[:, : height + 1, : width + 1]).shape == (1, height + 1, width + 1, 8)
        assert megabytes("VmRSS") - before < 20
    """)


@on_linux
@pytest.mark.parametrize(
    ("weight", "megabytes"),
    [
        ("values.astype(np.float16)", 16),
        ("uif.Quantized(values, 0.5)", 8),
    ],
)
def test_small_weights_stay_small(weight, megabytes):
    run_measuring(f"""
        values, x = np.ones((2048, 4096), np.int8), np.ones((40, 4096), np.float32)
        weight, make = {weight}, uif.Linear
        before = megabytes("VmRSS")
        layer = make(weight)
        layer(x), layer(x[:1])
        assert megabytes("VmRSS") - before < {megabytes} + 6, megabytes("VmRSS") - before
    """)


def test_calls_leak_no_references(rng):
    a, out = sample(rng, (40, 40)), np.zeros((40, 40), np.float32)
    layer = uif.Linear(a)

    def calls():
        (
            uif.gemm(a, a, out, beta=0, out=out),
            uif.matmul(out, a, out=out),
            layer(a, residual=a),
            uif.quantize(a),
        )
        with pytest.raises(ValueError):
            uif.matmul(a, a, bias=a, out=out)

    calls()
    before = [sys.getrefcount(each) for each in (a, out)]
    for _ in range(20):
        calls()
    assert [sys.getrefcount(each) for each in (a, out)] == before


def test_large_results_are_aligned_writeable_arrays(rng):
    for size in range(33, 60):
        a = sample(rng, (size, size))
        for result in (uif.matmul(a, a), uif.Linear(a)(a)):
            assert result.ctypes.data % 64 == 0
            assert result.flags.writeable and result.flags.c_contiguous


def test_matmul_looks_like_any_other_function():
    assert list(inspect.signature(uif.matmul).parameters)[:5] == ["a", "b", "bias", "activation", "out"]
    assert "broadcasting" in uif.matmul.__doc__
    assert pickle.loads(pickle.dumps(uif.matmul)) is uif.matmul
    assert uif.matmul(b=np.eye(2), a=np.ones(2)).tolist() == [1, 1]
    with pytest.raises(TypeError, match="positional"):
        uif.matmul(np.eye(2), np.eye(2), np.eye(2))


class OnlyDLPack:
    def __init__(self, array, device=1):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: (device, 0)


def test_inputs_are_whatever_numpy_or_dlpack_converts():
    a = np.float64([[1, 2], [3, 4]])
    for given in (a.tolist(), memoryview(a), a.view(np.recarray), OnlyDLPack(a), OnlyDLPack(a.T.copy().T)):
        for result in (uif.matmul(given, given), uif.Linear(a.T)(given)):
            assert type(result) is np.ndarray
            assert result.tolist() == [[7, 10], [15, 22]]
    with pytest.raises(TypeError, match=r"a is on a GPU.*\.cpu\(\)"):
        uif.matmul(OnlyDLPack(a, device=2), a)


@pytest.mark.parametrize("source", FLOATS, ids=str)
@pytest.mark.parametrize("target", FLOATS, ids=str)
def test_the_strided_copy(rng, variant, source, target):
    for shape in [(), (37,), (3, 19, 35), (2,) * 7]:
        x = sample(rng, shape).astype(source)
        for name, arrange in ARRANGEMENTS.items():
            out = (
                np.zeros(shape, target)
                if name in ("misaligned", "swapped")
                else arrange(np.zeros(shape, target))
            )
            for given in (x, arrange(x), x.copy("F")):
                assert np.array_equal(layers.copy(given, out, None, None), x.astype(target))
