"""Signal handlers run during a long call, and what they raise ends it."""

import contextlib
import signal
import sys
import threading
import time

import numpy as np
import pytest

import uif_native as uif

from .memory import run_python

# Processor time for each thread, which other work on the machine does not add to.
PROMPTLY = 0.3


def ones(*shape, dtype=np.float32):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.ones((), dtype), shape)


@contextlib.contextmanager
def signal_soon(handler):
    """Sends SIGINT to `handler` while the block runs. Yields a list for the processor time at that moment."""
    sent = []

    def send():
        sent.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    before, timer = signal.signal(signal.SIGINT, handler), threading.Timer(0.06, send)
    timer.start()
    try:
        yield sent
    finally:
        try:
            timer.join()
        finally:
            signal.signal(signal.SIGINT, before)


def product(m, k, n, *batch):
    return lambda: (uif.matmul, ones(*batch, m, k), ones(*batch, k, n))


def batch_of_small_products():
    a = np.broadcast_to(np.ones((128, 128), np.float32), (200_000, 128, 128))
    return uif.matmul, a, np.broadcast_to(np.ones((128, 16), np.float32), (200_000, 128, 16))


def layer(kind, weight, x, dtype=np.float32, **options):
    if len(x) == 4:
        options["layout"] = (
            "NHWC"  # Each pixel of a new channels-first result would fault in many huge pages.
        )

    def prepare():
        made = kind(np.ones(weight, dtype), **options)
        return made, ones(*x, dtype=dtype)

    return prepare


# Each takes seconds if nothing stops it, and touches little memory if something does.
LONG_CALLS = {
    "square product": product(6000, 6000, 6000),
    "one deep product": product(64, 100_000_000, 64),
    "one row": product(1, 50_000_000, 512),
    "one column": product(512, 50_000_000, 1),
    "small products": batch_of_small_products,
    "linear": layer(uif.Linear, (2048, 2048), (100_000, 2048)),
    "8-bit linear": layer(uif.Linear, (2048, 2048), (100_000, 2048), np.int8),
    "direct": layer(uif.Conv2d, (256, 256, 7, 7), (1, 400, 400, 256), algorithm="direct"),
    "winograd": layer(uif.Conv2d, (512, 512, 3, 3), (1, 800, 800, 512), algorithm="winograd"),
    "measured": layer(uif.Conv2d, (256, 256, 3, 3), (1, 600, 600, 256), algorithm="measure"),
    "depthwise": layer(uif.Conv1d, (16, 1, 200_000), (1, 16, 400_000), groups=16),
    "transposed": layer(uif.ConvTranspose2d, (1024, 64, 8, 8), (1, 400, 400, 1024), stride=2),
    "packing": lambda: (uif.Linear, ones(16384, 32768)),
    "copy": lambda: (uif.quantize, ones(40_000, 40_000, dtype=np.float16), 1.0, 0),
}


def assert_stops_promptly(name, threads):
    function, *arguments = LONG_CALLS[name]()
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler) as sent:
        function(*arguments)
    assert time.process_time() - sent[0] < PROMPTLY * threads

    a = np.arange(200 * 200, dtype=np.float32).reshape(200, 200) % 7
    np.testing.assert_array_equal(uif.matmul(a, a), a @ a)


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name, threads):
    assert_stops_promptly(name, threads)


def test_ctrl_c_stops_a_product_on_every_variant(variant, threads):
    assert_stops_promptly("square product", threads)


def test_a_layer_works_after_its_first_call_was_stopped(threads):
    convolve = uif.Conv2d(np.ones((768, 768, 3, 3), np.float32), algorithm="winograd", layout="NHWC")
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
        convolve(ones(1, 400, 400, 768))
    np.testing.assert_allclose(convolve(ones(1, 18, 18, 768)), 768 * 9, rtol=1e-4)


def test_a_handler_that_returns_lets_the_call_go_on_and_may_make_calls(rng, threads):
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(300, 400), (400, 300)])
    expected, seen = a @ b, []

    def handler(*_):
        seen.append((np.isnan(out).any(), uif.matmul(a, b), uif.matmul(a[:8], b[:, :8])))

    # Longer and longer, until the signal comes in the middle of the call.
    for repeats in (64, 256, 1024, 4096):
        deep_a, deep_b = np.tile(a, (1, 8)), np.tile(b, (8, 1))
        out = np.full((repeats, 300, 300), np.nan, np.float32)
        with signal_soon(handler):
            uif.matmul(deep_a, np.broadcast_to(deep_b, (repeats, *deep_b.shape)), out=out)
        unfinished, large, small = seen.pop()
        assert (out == 8 * expected).all()
        np.testing.assert_array_equal(large, expected)
        np.testing.assert_array_equal(small, expected[:8, :8])
        if unfinished:
            return
    pytest.fail("the handler never ran during a call")


def test_a_signal_leaves_the_calls_of_other_threads_alone(threads):
    results = []
    worker = threading.Thread(target=lambda: results.append(uif.matmul(ones(64, 2**21), ones(2**21, 64))))
    worker.start()
    assert_stops_promptly("square product", threads + 1)
    worker.join()
    np.testing.assert_array_equal(results[0], 2**21)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("count", [1, 3])
def test_a_handler_may_fork(count):
    # The child either finishes the call or is told that it cannot. It never waits for absent workers.
    run_python(f"""
        import os, signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        uif.set_num_threads({count})
        a, children = np.broadcast_to(np.float32(1), (64, 2**23)), []
        small = np.ones((200, 200), np.float32)
        uif.matmul(small, small)

        def fork(*_):
            children.append(os.fork())
            assert (uif.matmul(small, small) == 200).all()

        signal.signal(signal.SIGALRM, fork)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            assert (uif.matmul(a, a.T) == 2**23).all()
        except RuntimeError as error:
            assert children == [0] and "forked" in str(error) and {count} > 1
        assert (uif.matmul(small, small) == 200).all()
        if children == [0]:
            os._exit(0)
        assert os.waitpid(children[0], 0)[1] == 0
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_the_thread_that_forked_is_the_one_that_a_child_interrupts():
    run_python(f"""
        import os, signal, threading, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        uif.set_num_threads(1)
        a, statuses = np.broadcast_to(np.float32(1), (6000, 6000)), []
        uif.matmul(a[:8], a[:, :8])

        def fork():
            if child := os.fork():
                return statuses.append(os.waitpid(child, 0)[1])
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            start = time.process_time()
            try:
                uif.matmul(a, a)
            finally:
                os._exit(time.process_time() - start > 0.05 + {PROMPTLY})

        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
        assert statuses == [0]
    """)


@pytest.mark.parametrize("shape", [(5_000_003,), (2203, 2311), (3, 1301, 1303), (41, 43, 47, 53)], ids=str)
def test_a_copy_that_is_cut_up_for_interrupts_misses_nothing(rng, set_threads, shape):
    set_threads(1)
    values = rng.integers(-128, 128, shape, np.int8)
    for x in (values, values.T, values[::-1]):
        np.testing.assert_array_equal(uif.quantize(x.astype(np.float16, order="K"), 1.0, 0).values, x)
        np.testing.assert_array_equal(uif.pad(x, 1), np.pad(x, 1))
