"""The library as a guest in someone else's process."""

import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uif_native as uif

from .support import HERE, ROOT, linux_only, python, run, tool

PRELUDE = """
import os, threading, time
import numpy as np

uif.set_num_threads(3)
a = np.ones((300, 300), np.float32)

def product_is_right():
    return bool((uif.matmul(a, a) == 300).all())

def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def with_products(code, **options):
    return python(PRELUDE + textwrap.dedent(code), **options).stdout.split()


def test_the_import_is_silent_and_light():
    result = python("import sys; assert not {'numpy', 'cpuinfo', 'ctypes'} & sys.modules.keys()")
    assert result.stdout + result.stderr == ""


def test_every_public_name_exists():
    assert all(callable(getattr(uif, name)) for name in uif.__all__)
    assert set(uif.__all__) < set(dir(uif))
    assert not hasattr(uif, "conv4d")


@linux_only
def test_threads_start_at_the_first_large_product():
    code = """
        print(thread_count())
        uif.matmul(a[:8, :8], a[:8, :8])
        print(thread_count(), product_is_right(), thread_count())
        print(any(name in open("/proc/self/maps").read() for name in ("libgomp", "libiomp", "libomp")))
    """
    assert with_products(code) == ["1", "1", "True", "3", "False"]


def test_idle_threads_sleep():
    code = """
        assert product_is_right()
        start = time.process_time()
        time.sleep(1)
        print(time.process_time() - start)
    """
    assert float(with_products(code)[0]) < 0.020


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("busy", [False, True], ids=["after a product", "during a product"])
def test_parent_and_child_go_on_after_fork(busy):
    code = f"""
        import signal, sys
        results, stop = [product_is_right()], threading.Event()

        def compute():
            while {busy} and not stop.is_set():
                with uif.use_variant(uif.variant()):
                    results.append(product_is_right())

        other = threading.Thread(target=compute)
        other.start()
        for _ in range(10):
            child = os.fork()
            if child == 0:
                signal.alarm(60)
                with uif.use_variant("baseline"):
                    right = product_is_right()
                os._exit(0 if right and (sys.platform != "linux" or thread_count() == 3) else 1)
            results += [os.waitpid(child, 0)[1] == 0, product_is_right()]
        stop.set()
        other.join()
        print(all(results))
    """
    assert with_products(code) == ["True"]


def test_the_interpreter_exits_while_a_daemon_thread_computes():
    code = """
        started = threading.Event()

        def compute():
            while product_is_right():
                started.set()

        threading.Thread(target=compute, daemon=True).start()
        print(started.wait(60))
    """
    assert with_products(code) == ["True"]


def test_eight_threads_share_a_layer(variant, threads):
    layer = uif.Linear(np.ones((256, 256), np.float32))

    def always_right(value):
        x = np.full((40 + value, 256), value, np.float32)
        return all((layer(x) == 256 * value).all() for _ in range(20))

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(always_right, range(1, 9)))


@linux_only
def test_it_runs_without_proc_sys_or_new_threads(tmp_path):
    library = tmp_path / "bare_system.so"
    run(tool("c++"), "-shared", "-fPIC", HERE / "bare_system.cpp", "-o", library, "-ldl")
    code = """
        import ctypes
        print(product_is_right(), product_is_right(), thread_count())
        for name in "refused_files", "refused_threads":
            print(ctypes.c_int.in_dll(ctypes.CDLL(None), name).value > 0)
    """
    assert with_products(code, LD_PRELOAD=library) == ["True", "True", "1", "True", "True"]


@pytest.fixture(scope="module")
def contracts(tmp_path_factory):
    program = tmp_path_factory.mktemp("contracts") / "contracts"
    sources = [ROOT / f"csrc/runtime/{name}.cpp" for name in ("buffer", "interrupt", "pool", "scratch")]
    includes = [f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'packaging/include'}"]
    run(tool("c++"), "-std=c++17", "-pthread", *includes, HERE / "contracts.cpp", *sources, "-o", program)
    return program


@pytest.mark.skipif(sys.platform == "win32", reason="needs a GCC-like compiler")
@pytest.mark.parametrize("contract", ["float_mode", "thread_limit", "stealing", "scratch", "buffer"])
def test_what_the_operations_rely_on(contracts, contract):
    assert run(contracts, contract).stdout == "ok\n"
