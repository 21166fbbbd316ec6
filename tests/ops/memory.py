"""Arrays in awkward places: strided, misaligned, byte-swapped, and beside pages that fault."""

import ctypes
import mmap
import subprocess
import sys
import textwrap

import numpy as np
import pytest

needs_guard_pages = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def guarded(array, at_end=True):
    """A contiguous copy whose last byte, or first, is next to a page that cannot be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    region = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    for page in (0, pages + 1):
        address = ctypes.c_void_p(region.ctypes.data + page * mmap.PAGESIZE)
        assert mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    return _filled(region[start : start + array.nbytes].view(array.dtype).reshape(array.shape), array)


def _filled(view, array):
    view[...] = array
    return view


def _surroundings(shape, dtype):
    """Filled with what would spoil any sum that read it."""
    return np.full(shape, 77 if dtype.kind in "iu" else np.nan, dtype)


def at_offset(array, offset):
    """A contiguous copy that starts `offset` bytes past a cache line."""
    buffer = np.zeros(array.nbytes + 64 + offset, np.uint8)
    start = -buffer.ctypes.data % 64 + offset
    return _filled(buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape), array)


def every_other(array):
    wider = _surroundings([2 * size for size in array.shape], array.dtype)
    return _filled(wider[(..., *[slice(None, None, 2)] * array.ndim)], array)


def backwards(array):
    return _filled(np.empty_like(array)[(..., *[slice(None, None, -1)] * array.ndim)], array)


def window(array):
    wider = _surroundings([size + 3 for size in array.shape], array.dtype)
    return _filled(wider[(..., *[slice(1, -2)] * array.ndim)], array)


def swapped(array):
    is_standard = array.dtype.kind in "fiu"
    return array.astype(array.dtype.newbyteorder()) if is_standard else array.copy()


ARRANGEMENTS = {
    "dense": np.copy,
    "fortran": lambda array: array.copy(order="F"),
    "every_other": every_other,
    "backwards": backwards,
    "window": window,
    "misaligned": lambda array: at_offset(array, 1),
    "swapped": swapped,
}


def rearranged(rng, array):
    return list(ARRANGEMENTS.values())[rng.integers(len(ARRANGEMENTS))](array)


def run_python(source, timeout=120):
    """Runs a script in a fresh interpreter, where a crash or a hang fails only this test."""
    script = "import numpy as np, uif_native as uif\n" + textwrap.dedent(source)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
