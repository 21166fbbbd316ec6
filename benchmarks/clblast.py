"""CLBlast's float32 products, and a search for the settings that suit a device."""

from __future__ import annotations

import ctypes
import ctypes.util
import itertools
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_char_p, c_float, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

_ROW_MAJOR, _PLAIN, _TRANSPOSED, _SINGLE = 101, 111, 112, 32


class Setting(NamedTuple):
    kernel: str  # "Xgemm", which packs its operands first; "XgemmDirect"; or "Xgemv", for one row
    values: Mapping[str, int]


def candidates() -> Iterator[Setting]:
    """Register tiles and vector widths for CPUs and for GPUs, in the terms of CLBlast's own tuner."""
    # A runtime for CPUs vectorises either a work-item's own vectors, or across a row of scalar work-items.
    vectors = itertools.product((8, 16), ((1, 8), (2, 8), (4, 4)), ((1, 1), (1, 8), (4, 4)))
    scalars = itertools.product((1,), ((2, 8), (4, 4)), ((16, 1), (16, 4), (32, 4)))
    for width, (count, columns), (across, down) in (*vectors, *scalars):
        sizes = {"MWG": width * count * across, "NWG": columns * down, "KWG": 32, "KWI": 2}
        groups = {"MDIMA": across, "MDIMC": across, "NDIMB": down, "NDIMC": down, "VWM": width, "VWN": 4}
        rest = {"GEMMK": 0, "KREG": 1, "SA": 0, "SB": 0, "STRM": int(width == 1), "STRN": 0}
        yield Setting("Xgemm", sizes | groups | rest)
    for size, threads, width in ((8, 1, 8), (16, 2, 8), (32, 4, 8), (32, 8, 4), (32, 16, 1), (16, 8, 2)):
        groups = dict.fromkeys(("MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD"), threads)
        rest = {"WGD": size, "KWID": 2, "VWMD": width, "VWND": width, "PADA": 0, "PADB": 0}
        yield Setting("XgemmDirect", groups | rest)
    for threads, each in itertools.product((32, 64, 256), (1, 2, 4)):
        yield Setting("Xgemv", {"WGS1": threads, "WPT1": each})


class ClBlast:
    def __init__(self, device: cl.Device) -> None:
        if not (path := ctypes.util.find_library("clblast")):
            raise SystemExit("CLBlast was not found; on Debian, run: apt-get install libclblast1")
        self._library, self._device = ctypes.CDLL(path), device
        self._context = cl.Context([device])
        self.queue = cl.CommandQueue(self._context)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"CLBlast{function}")(*arguments):
            raise RuntimeError(f"CLBlast{function} returned {status}")

    def use(self, setting: Setting | None) -> None:
        """None leaves it as it is. There is no way back to the settings that it ships with."""
        if setting is None:
            return
        limit = 0 if setting.kernel == "Xgemm" else 1 << 20
        # It compiles its kernels together, so it would compile again if another's values had changed.
        others = dict(reversed(list(candidates()))) | {"GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": limit}}
        for kernel, values in (others | dict([setting])).items():
            names = (c_char_p * len(values))(*map(str.encode, values))
            numbers = (c_size_t * len(values))(*values.values())
            device = c_void_p(self._device.int_ptr)
            self._call(
                "OverrideParameters", device, kernel.encode(), _SINGLE, c_size_t(len(values)), names, numbers
            )

    def product(self, a: Any, b: Any, is_transposed: bool) -> tuple[Callable[[], None], Callable[[], Any]]:
        """A call that queues `a @ b`, or `a @ b.T`, and one that reads its result. One row is a gemv."""
        *batch, m, k = a.shape
        n = b.shape[-2 if is_transposed else -1]
        result = np.zeros((*batch, m, n), np.float32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffers = [cl.Buffer(self._context, flags, hostbuf=x) for x in (a, b, result)]

        def operand(place: int, *sizes: int) -> list[object]:
            return [c_void_p(buffers[place].int_ptr), *map(c_size_t, (0, *sizes))]

        one, zero, width = c_float(1), c_float(0), b.shape[-1]
        turned, sizes = (_PLAIN, _TRANSPOSED if is_transposed else _PLAIN), list(map(c_size_t, (m, n, k)))
        if batch:
            operands = [*operand(0, k, m * k), *operand(1, width, k * n), zero, *operand(2, n, m * n)]
            call = ["SgemmStridedBatched", _ROW_MAJOR, *turned, *sizes, one, *operands, c_size_t(*batch)]
        elif m == 1:
            operands = [*operand(1, width), *operand(0, 1), zero, *operand(2, 1)]
            turn = _PLAIN if is_transposed else _TRANSPOSED
            call = ["Sgemv", _ROW_MAJOR, turn, *map(c_size_t, b.shape), one, *operands]
        else:
            operands = [*operand(0, k), *operand(1, width), zero, *operand(2, n)]
            call = ["Sgemm", _ROW_MAJOR, *turned, *sizes, one, *operands]
        name, arguments = str(call[0]), [*call[1:], byref(c_void_p(self.queue.int_ptr)), None]

        def read() -> Any:
            cl.enqueue_copy(self.queue, result, buffers[2])
            cl.enqueue_copy(self.queue, buffers[2], np.zeros_like(result))  # for the next setting's check
            return result

        return lambda: self._call(name, *arguments), read
