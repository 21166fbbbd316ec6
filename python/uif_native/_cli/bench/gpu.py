"""The GPU part of `uif-native bench`: resident arrays, beside ROCm PyTorch if it is installed."""

import importlib
import math
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import uif_native as uif

from ..._backends import select
from ..._backends.gpu.backend import GpuBackend

MATRIX_SIZE = 4096
IMAGES = (32, 56, 56, 128)  # channels-last, through as many 3x3 filters as there are channels
_DRIVER = "/dev/kfd"


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError):  # PyTorch raises the second if one of its libraries is missing.
        return None


def load_peer_first() -> None:
    """Call before HIP is loaded. PyTorch brings its own runtime, and could otherwise be bound to ours."""
    if os.path.exists(_DRIVER):
        _optional("torch")


def devices(asked: str) -> tuple[str, ...]:
    """The one that is asked for, or else every usable GPU."""
    chosen = select(asked).name
    return uif.devices()[1:] if chosen == "cpu" else (chosen,)


def _best_seconds(call: Callable[[], object], wait: Callable[[], object], budget: float) -> float:
    """The time of one call in the best burst. Bursts grow until launching and waiting hardly count."""
    call()
    wait()
    best, calls, deadline = math.inf, 1, time.perf_counter() + budget
    while best == math.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        elapsed = time.perf_counter() - start
        best = min(best, elapsed / calls)
        calls *= 2 if elapsed < budget / 8 else 1
    return best


def measure(device: str, seconds: float = 3.0) -> Iterator[dict[str, Any]]:
    """One row for each workload and type."""
    backend, torch, ml_dtypes = select(device), _optional("torch"), _optional("ml_dtypes")
    if not isinstance(backend, GpuBackend):
        return
    gpu = backend.gpu
    has_rocm = torch is not None and torch.version.hip is not None and torch.cuda.is_available()
    has_peer = has_rocm and gpu.FAMILY == "hip"
    dtypes = [
        np.dtype(kind) for kind in ("float32", "float16", ml_dtypes and ml_dtypes.bfloat16, "int8") if kind
    ]
    # Our own wait would not see its work if it has another copy of the runtime.
    wait_for_peer = partial(torch.cuda.synchronize, gpu.index) if has_peer else gpu.synchronize
    budget = seconds / (2 * len(dtypes) * (1 + has_peer))

    random, size, channels = np.random.default_rng(0), MATRIX_SIZE, IMAGES[-1]
    shapes = ((size, size), (size, size), IMAGES, (channels, 3, 3, channels))
    data = [random.standard_normal(shape, np.float32) for shape in shapes]
    workloads = {
        f"matmul {size}x{size}x{size}": 2 * size**3,
        f"conv2d 3x3 {'x'.join(map(str, IMAGES))}": 2 * math.prod(IMAGES) * 9 * channels,
    }

    for dtype in dtypes:
        a, b, images, filters = (values.astype(dtype) for values in data)
        layer = uif.Conv2d(filters, padding=1, layout="NHWC", weight_layout="OHWI", device=device)
        ours = (
            partial(uif.matmul, uif.to_device(a, device), uif.to_device(b, device), device=device),
            partial(layer, uif.to_device(images, device)),
        )
        theirs = _torch_calls(torch, gpu.index, dtype.name, data) if has_peer else (None, None)
        for (workload, operations), call, peer in zip(workloads.items(), ours, theirs, strict=True):
            yield {
                "device": gpu.name,
                "workload": workload,
                "dtype": dtype.name,
                "gflops": operations / _best_seconds(call, gpu.synchronize, budget) / 1e9,
                "torch_gflops": peer and operations / _best_seconds(peer, wait_for_peer, budget) / 1e9,
            }


def _torch_calls(torch: Any, index: int, dtype: str, data: list[Any]) -> tuple[Any, Any]:
    if dtype == "int8":
        return None, None  # PyTorch has no public 8-bit product on a GPU
    a, b, images, filters = (
        torch.from_numpy(values).to(f"cuda:{index}", getattr(torch, dtype)) for values in data
    )
    convolve = partial(
        torch.nn.functional.conv2d, images.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2), padding=1
    )
    return partial(torch.matmul, a, b), convolve
