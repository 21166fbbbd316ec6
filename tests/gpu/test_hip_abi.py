"""What the loader assumes of libamdhip64, against ROCm's own headers and library."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hip_double import compile_cpp, need

from uif_native._backends.hip import runtime

# Each parameter as the loader passes it: handles and addresses are void*, and enumerations are int.
PRELUDE = """
#include <cstddef>
#include <type_traits>
#include <hip/hip_runtime_api.h>
template <class T, class = void> struct Plain { using type = T; };
template <class T>
struct Plain<T, std::enable_if_t<std::is_enum_v<T> && sizeof(T) == 4>> { using type = int; };
template <class T>
struct Plain<T*, std::enable_if_t<std::is_class_v<T> || std::is_void_v<T>>> { using type = void*; };
template <class T> struct Plain<T**> { using type = void**; };
template <class R, class... P>
auto plain(R (*)(P...)) -> typename Plain<R>::type (*)(typename Plain<P>::type...);
#define SIGNATURE(f, ...) static_assert(std::is_same_v<decltype(plain(f)), __VA_ARGS__>, #f);
"""
C_TYPES = {
    ctypes.c_int: "int",
    ctypes.c_uint: "unsigned",
    ctypes.c_size_t: "size_t",
    ctypes.c_void_p: "void*",
    ctypes.c_char_p: "const char*",
    ctypes.POINTER(ctypes.c_int): "int*",
    ctypes.POINTER(ctypes.c_void_p): "void**",
}


def test_signatures_constants_and_offsets_match_the_headers(tmp_path):
    """Set ROCM_PATH to check another release's headers."""
    roots = [os.environ["ROCM_PATH"]] if os.environ.get("ROCM_PATH") else ["/opt/rocm", "/usr"]
    folders = [
        Path(root, "include") for root in roots if Path(root, "include/hip/hip_runtime_api.h").exists()
    ]
    need(folders, "HIP's headers (on Debian, libamdhip64-dev)")

    lines = [PRELUDE, "SIGNATURE(hipGetErrorName, const char* (*)(int))"]
    signatures = {**runtime.SIGNATURES, "hipGetDeviceProperties": (ctypes.c_void_p, ctypes.c_int)}
    for name, parameters in signatures.items():
        # hipMalloc also has a template overload.
        function = "static_cast<hipError_t (*)(void**, size_t)>(hipMalloc)" if name == "hipMalloc" else name
        lines.append(f"SIGNATURE({function}, int (*)({', '.join(C_TYPES[kind] for kind in parameters)}))")
    for function, layout in runtime.PROPERTY_LAYOUTS.items():
        renamed = "#ifdef" if function.endswith("R0600") else "#ifndef"
        lines += [
            f"{renamed} hipGetDeviceProperties",
            f"static_assert(sizeof(hipDeviceProp_t) == {layout.size});",
        ]
        for field, offset in list(layout._asdict().items())[1:]:
            size = {"totalGlobalMem": 8, "multiProcessorCount": 4}.get(field, 256)
            lines.append(f"static_assert(offsetof(hipDeviceProp_t, {field}) == {offset});")
            lines.append(f"static_assert(sizeof(hipDeviceProp_t::{field}) == {size});")
        lines.append("#endif")
    lines.append("static_assert(HIP_VERSION / 10000000 == HIP_VERSION_MAJOR && hipSuccess == 0);")
    lines.append("static_assert(HIP_VERSION / 100000 % 100 == HIP_VERSION_MINOR);")
    prints = "".join(f'std::printf("%zu ", (size_t)({name}));' for name in runtime.CONSTANTS)
    lines += ["#include <cstdio>", f"int main() {{ {prints} }}"]

    source, program = tmp_path / "abi.cpp", tmp_path / "abi"
    source.write_text("\n".join(lines))
    compile_cpp("-D__HIP_PLATFORM_AMD__", "-w", f"-I{folders[0]}", source, "-o", program)
    assert [int(value) for value in subprocess.check_output(program).split()] == [*runtime.CONSTANTS.values()]


WITHOUT_A_DEVICE = """
import json, sys
import uif_native as uif
from uif_native._backends import hip

def loaded():
    return "libamdhip64" in open("/proc/self/maps").read()

assert not loaded()
report = hip.report()
assert "numpy" not in sys.modules
assert loaded() or not report["runtime"]
assert uif.devices() == ("cpu",)

import numpy as np
x = np.ones((2, 2), "float32")
try:
    uif.matmul(x, x, device="hip")
except uif.DeviceError as error:
    assert str(error) == report["reason"]
else:
    raise AssertionError("no error")
assert uif.matmul(x, x, device="auto").tolist() == [[2, 2], [2, 2]]
print(json.dumps(report))
"""


def test_the_real_runtime_without_a_device(code_objects):
    if os.path.exists("/dev/kfd"):
        pytest.skip("this machine has an AMD GPU")
    done = subprocess.run([sys.executable, "-c", WITHOUT_A_DEVICE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    need(report["runtime"], "the HIP runtime (on Debian, libamdhip64-5)")
    assert report["reason"].startswith("no AMD GPU was found")
    assert report["runtime"]["version"][:2] in ("5.", "6.", "7.")
    assert report["devices"] == []
