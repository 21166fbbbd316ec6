"""Device arrays, their memory, and DLPack."""

import contextlib
import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from models.support import assert_close, normal
from numpy.testing import assert_allclose, assert_array_equal

import uif_native as uif

CUBE = np.arange(60, dtype="float32").reshape(3, 4, 5)
SQUARE = np.arange(16, dtype="float32").reshape(4, 4)


@pytest.mark.parametrize("dtype", ["float32", ">f4", "float16", ml_dtypes.bfloat16, "int32", "int8", "uint8"])
def test_round_trip(gpu, dtype):
    for host in (CUBE.astype(dtype)[::-1, :, 1::2], np.array(3, dtype), np.zeros((0, 2), dtype)):
        x = uif.to_device(host, gpu)
        assert (x.shape, x.ndim, x.size, x.dtype.name) == (host.shape, host.ndim, host.size, host.dtype.name)
        assert x.device == gpu
        assert uif.to_device(x, gpu.partition(":")[0]) is x
        assert_array_equal(x.numpy(), host)
        assert_array_equal(x.T.numpy(), host.T)
        assert_array_equal(uif.to_device(x, "cpu"), host)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1],
        lambda x: x[-1, 2, 3, ...],
        lambda x: x[None, ..., None, ::-2],
        lambda x: x[::-1, 1:3][:, None, 0],
        lambda x: x[:, 9:],
        lambda x: x.transpose(1, -1, 0).reshape(-1, 6),
        lambda x: x.reshape((2, 1, 2, 3, 5)).T,
    ],
)
def test_views_follow_numpy(gpu, view):
    assert_array_equal(view(uif.to_device(CUBE, gpu)).numpy(), view(CUBE), strict=True)


def test_a_copy_with_more_axes_than_a_kernel_takes(gpu):
    host = np.arange(2**8, dtype="int32").reshape((2,) * 8) + 2**30
    assert_array_equal(uif.to_device(host, gpu).T.numpy(), host.T)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (np.asarray, TypeError, r"\.numpy\(\)"),
        (lambda x: uif.matmul(x, x), TypeError, "device="),
        (lambda x: uif.Linear(SQUARE)(x), TypeError, "device="),
        (lambda x: uif.matmul(SQUARE, SQUARE, out=x), TypeError, r"out is on \w+:\d.*device="),
        (lambda x: uif.quantize(x, 1.0), TypeError, r"on the CPU: copy it back with \.numpy\(\)"),
        (lambda x: bool(x[0, :1]), TypeError, r"\.numpy\(\)"),
        (lambda x: list(x[0, 0]), TypeError, "unsized"),
        (pickle.dumps, TypeError, "cannot be pickled"),
        (lambda x: x[4], IndexError, "4 is out of bounds"),
        (lambda x: x[[0, 1]], TypeError, r"not \[0, 1\]"),
        (lambda x: x.reshape(3, 5), ValueError, "cannot reshape"),
        (lambda x: x.transpose(0, 0), ValueError, r"\(0, 0\)"),
        (lambda x: uif.DeviceArray(x), TypeError, "to_device"),
        (lambda x: uif.to_device(np.ones(2), x.device), TypeError, "float64 is not supported.*astype"),
        (lambda x: uif.matmul(x, np.ones(4), device=x.device), TypeError, "float64 is not supported"),
        (lambda x: x.__dlpack__(stream=1), ValueError, "stream=1"),
        (lambda x: x.__dlpack__(stream=2), ValueError, "stream=2"),
        (lambda x: x.__dlpack__(dl_device=(2, 0)), BufferError, r"\(2, 0\)"),
        (lambda x: x.__dlpack__(dl_device=(1, 0), copy=False), BufferError, r"\(1, 0\)"),
        (lambda x: x[::-1].__dlpack__(copy=False), BufferError, "reversed"),
    ],
)
def test_misuse(gpu, use, error, message):
    with pytest.raises(error, match=message):
        use(uif.to_device(SQUARE, gpu))


def test_another_librarys_tensor_is_no_out(hip):
    x = uif.to_device(SQUARE, hip)
    with pytest.raises(TypeError, match=r"to_device\(out\)"):
        uif.matmul(x, x, out=Foreign(x), device=hip)


def test_two_gpus(double, gpu):
    x = uif.to_device(SQUARE, gpu)
    with pytest.raises(ValueError, match=f"on {gpu} and the call is on hip:1"):
        uif.matmul(x, x, device="hip:1")
    moved = uif.to_device(x, "hip:1")
    assert_array_equal(uif.matmul(moved, moved, device="hip:1").numpy(), SQUARE @ SQUARE)
    current = ctypes.c_int(-1)
    double.calls.hipGetDevice(ctypes.byref(current))
    assert current.value == 0


@pytest.mark.parametrize("quantized", [False, True])
def test_a_chain_of_layers_copies_nothing(double, gpu, quantized):
    random = np.random.default_rng(0)
    x, weight, bias = (random.integers(-3, 4, s).astype("float32") for s in ((1, 4, 5, 5), (4, 4, 3, 3), 4))
    options = {"padding": 1, "activation": "relu"}
    if quantized:
        x, weight = uif.quantize(x, 1.0, 3), uif.quantize(weight, [1, 0.5, 1, 0.25], [0, 1, 2, 3], axis=0)
        options["requantize"] = (4.0, 10, "uint8")
    on_cpu, on_gpu = (uif.Conv2d(weight, bias, **options, device=device) for device in ("cpu", gpu))
    resident = uif.to_device(x, gpu)

    def chain(layer, x):
        return layer(layer(x), residual=x)

    chain(on_gpu, resident)
    tallies = ("bytes sent", "bytes fetched", "hipMalloc", "hipFree", "hipStreamSynchronize")
    before = [double.count(name) for name in tallies]
    result = chain(on_gpu, resident)
    assert [double.count(name) for name in tallies] == before
    expected = chain(on_cpu, x)
    assert_array_equal(
        (result.values if quantized else result).numpy(), expected.values if quantized else expected
    )


def test_a_layer_pickles_and_frees_its_weights(double, gpu):
    uif.devices()
    before = double.live_allocations()
    layer = pickle.loads(pickle.dumps(uif.Linear(SQUARE, SQUARE[0], device=gpu)))
    assert double.live_allocations() > before
    assert_array_equal(layer(SQUARE), SQUARE @ SQUARE.T + SQUARE[0])
    assert gpu in str(layer.plan((4, 4)))
    del layer
    assert double.live_allocations() == before


def test_the_manuals_example(hip):
    manual = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert_allclose(names["y"][0, 3, 3], 2, rtol=2e-3)


def test_spare_memory_is_bounded(double, gpu):
    uif.devices()
    before = double.live_allocations()
    for size in range(300):
        uif.to_device(np.zeros(size, "float32"), gpu)
    assert double.count("live allocations") <= before + 64


def test_threads_share_a_layer(gpu):
    layer = uif.Linear(SQUARE, device=gpu)
    with ThreadPoolExecutor(8) as pool:
        for scale, result in enumerate(pool.map(lambda scale: layer(SQUARE * scale), range(32))):
            assert_array_equal(result, SQUARE * scale @ SQUARE.T)


def test_out_may_overlap_on_the_device(gpu):
    # Several work-groups, so that one would read what another has written.
    host = np.random.default_rng(0).integers(-3, 4, (70, 70)).astype("float32")
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-1]):
        a, c = uif.to_device(host, gpu), uif.to_device(host, gpu)
        out = view(a)
        assert uif.matmul(a, a, out=out, device=gpu) is out
        assert_array_equal(out.numpy(), host @ host)
        uif.gemm(host, host, c, beta=2, out=view(c), device=gpu)
        assert_array_equal(view(c).numpy(), host @ host + 2 * host)


class Foreign:
    """Another library's ROCm tensor. NumPy writes the capsule, for memory that is really a device array's."""

    def __init__(self, resident, *, legacy=False, writable=True):
        self.resident, self.legacy, self.streams = resident, legacy, []
        interface = {
            "data": (resident._memory.handle + resident._offset, not writable),
            "typestr": resident.dtype.str,
            "version": 3,
        }
        self.__array_interface__ = {**interface, "shape": resident.shape, "strides": resident.strides}

    def __dlpack_device__(self):
        return self.resident.__dlpack_device__()

    def __dlpack__(self, *, stream, **options):
        if self.legacy and options:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        capsule = np.asarray(self).__dlpack__(**options)
        device_of(capsule)[:] = self.__dlpack_device__()
        return capsule


def device_of(capsule):
    versioned = "versioned" in repr(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, b"dltensor_versioned" if versioned else b"dltensor")
    return (ctypes.c_int32 * 2).from_address(pointer + (40 if versioned else 8))


@pytest.mark.parametrize("legacy", [False, True])
def test_dlpack_import(double, gpu, legacy):
    uif.devices()
    before = double.live_allocations()
    tensor = Foreign(uif.to_device(CUBE, gpu)[1, :, 1:].T, legacy=legacy)
    sent, waits = double.count("bytes sent"), double.count("hipStreamSynchronize")
    shared = uif.to_device(tensor)
    assert tensor.streams == [0]
    assert_array_equal(uif.matmul(tensor, SQUARE, device=gpu).numpy(), CUBE[1, :, 1:].T @ SQUARE)
    assert double.count("bytes sent") == sent + SQUARE.nbytes
    del tensor
    assert double.live_allocations() == before + 1
    assert_array_equal(shared.numpy(), CUBE[1, :, 1:].T)
    del shared
    assert double.live_allocations() == before
    assert double.count("hipStreamSynchronize") == waits + 2  # before each loan was given back


def test_a_parameter_on_a_gpu_that_is_not_pytorchs_current_one(double, gpu, monkeypatch):
    import torch

    foreign, current = Foreign(uif.to_device(SQUARE, gpu)), [0]

    class OnRocm(torch.Tensor):
        """It refuses what a real one does."""

        def __dlpack_device__(self):
            return foreign.__dlpack_device__()

        def __dlpack__(self, **options):
            if self.requires_grad or current[-1] != self.__dlpack_device__()[1]:
                raise BufferError("it requires a gradient, or is on another device")
            return foreign.__dlpack__(**options)

    @contextlib.contextmanager
    def choose(index):
        current.append(index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", choose)
    parameter = torch.nn.Parameter(torch.zeros(4, 4).as_subclass(OnRocm))
    with pytest.raises(BufferError):
        parameter.__dlpack__(stream=0)
    assert_array_equal(uif.Linear(parameter, device=gpu)(SQUARE), SQUARE @ SQUARE.T)
    assert current == [0] != [int(gpu[4:])]


def test_a_read_only_tensor_is_not_written(hip):
    out = uif.to_device(Foreign(uif.to_device(SQUARE, hip), writable=False))
    with pytest.raises(ValueError, match="read-only"):
        uif.matmul(SQUARE, SQUARE, out=out, device=hip)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_dlpack_export(double, gpu, max_version):
    import torch

    uif.devices()
    before = double.live_allocations()
    x = uif.to_device(CUBE.astype(ml_dtypes.bfloat16), gpu)[1:, ::2].T
    x.__dlpack__(max_version=max_version)  # never consumed
    capsule = x.__dlpack__(max_version=max_version)
    assert tuple(device_of(capsule)) == x.__dlpack_device__() == (10, int(gpu[4:]))
    device_of(capsule)[:] = 1, 0  # the double's memory is the host's, so PyTorch can read it there
    tensor = torch.from_dlpack(capsule)
    del x, capsule
    assert double.live_allocations() == before + 1
    assert tensor.dtype == torch.bfloat16
    assert_array_equal(tensor.float().numpy(), CUBE[1:, ::2].T)
    del tensor
    assert (
        double.count("live allocations") == before
    )  # freed, which waits for every stream, and not kept spare


def test_dlpack_streams(double, gpu):
    x = uif.to_device(SQUARE, gpu)
    before = double.count("hipStreamWaitEvent")
    for stream in (None, 0, -1):
        x.__dlpack__(stream=stream)
    assert double.count("hipStreamWaitEvent") == before
    x.__dlpack__(stream=0x7F0012345678)
    assert (double.count(f"waits by stream {0x7F0012345678}"), double.count("live events")) == (1, 0)
    assert_array_equal(np.from_dlpack(x, device="cpu"), SQUARE)


def test_an_array_call_that_is_repeated_follows_its_operands(gpu):
    weights = normal(4, 4)
    layer, out = uif.Linear(weights, weights[0], device=gpu), uif.to_device(np.zeros((3, 4), "f"), gpu)
    kept = []
    for seed in range(5):
        a, b = normal(3, 4, seed=seed), normal(4, 4, seed=seed)
        x, y = uif.to_device(a, gpu), uif.to_device(b, gpu)
        kept += [(uif.matmul(x, y.T, device=gpu), a @ b.T), (uif.matmul(y, y, device=gpu), b @ b)]
        kept += [(uif.gemm(x, y, x, alpha=seed % 2, device=gpu), seed % 2 * a @ b + a)]
        kept += [(layer(y[seed % 2 :][:3]), b[seed % 2 :][:3] @ weights.T + weights[0])]
        assert layer(x, residual=x, out=out) is out
        assert_close(out.numpy(), a @ weights.T + weights[0] + a)
        assert_close(uif.matmul(x, y, out=x, device=gpu).numpy(), a @ b)
    for result, expected in kept:
        assert_close(result.numpy(), expected)
