"""The OpenCL kernels under oclgrind, and through Intel's compiler for its GPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from uif_native._backends.gpu.device import Kernel
from uif_native._backends.opencl import sources, tuning

HERE = Path(__file__).parent
INTEL_GPU = tuning.Features(
    is_gpu=True, subgroups=True, emulates_subgroups=False, half_arithmetic=True, vector_width=4
)
TYPES = [("float32", False), ("float16", True), ("float16", False), ("bfloat16", False), ("int8", False)]
# What oclgrind's interpreter runs, the quickest first.
SIMULATED = {
    "few": "test_steps or test_slopes or test_activations or test_known or (need_no_step and not minilm)",
    "most": "test_steps or test_models or test_kernels or test_ordinary",
}


def under_oclgrind(folder, *arguments):
    """Its report of accesses out of bounds and of data races."""
    (folder / "oclgrind.icd").write_text(
        str(next(Path("/usr/lib").glob("**/oclgrind/liboclgrind-rt-icd.so")))
    )
    settings = {
        "OCL_ICD_VENDORS": str(folder),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_LOG": str(folder / "log"),
        "UIF_NATIVE_CACHE": str(folder),
        "UIF_NATIVE_TEST_GPU": "opencl:0",
        "UIF_FUZZ_ROUNDS": "3",
    }
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True
    )
    return done, (folder / "log").read_text()


@pytest.mark.parametrize("tests", SIMULATED)
def test_the_kernels_are_clean_under_oclgrind(tmp_path, tests):
    done, log = under_oclgrind(tmp_path, "-m", "pytest", "-q", "-x", HERE, "-k", SIMULATED[tests])
    assert (done.returncode, log) == (0, ""), done.stdout[-3000:] + log[:3000]


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("device.SPARE_BYTES = 0", "Invalid read"),
        (
            "real = sources.source; sources.source = lambda name: real(name).replace('    meet();', '', 1)",
            "data race",
        ),
    ],
    ids=["no spare bytes", "missing barrier"],
)
def test_oclgrind_finds_a_planted_fault(tmp_path, fault, report):
    script = f"""
import sys; sys.path.insert(0, {str(HERE.parent)!r})
import uif_native as uif
from models.support import normal, unary_model
from uif_native._backends.opencl import device, sources
{fault}
uif.load(unary_model("a = MatMul(x, w)  y = Softmax(a)", w=(3, 33)), device="opencl")(normal(2, 3))
uif.matmul(normal(2, 3), normal(3, 5), device="opencl")
"""
    assert report in under_oclgrind(tmp_path, "-c", script)[1]


def intel_kernels(types):
    tiles = tuning.candidates(INTEL_GPU)
    yield from (tile.product(*each) for each in types for tile in tiles)
    for name in dict(types):
        families = ["depthwise"] + ["dot"] * (name != "int8")
        yield from (tuning.untuned_kernel(INTEL_GPU, 256, family, name) for family in families)
    yield from (Kernel(name, 256) for name in ("elementwise", "gather_elements", "pool", "by_rows"))


def compiled(folder, gpu, kernel):
    """The assembly."""
    (folder / "kernel.cl").write_text(sources.source(kernel.name))
    options = f"-cl-std=CL1.2 -Werror {sources.options(kernel)}"
    command = ["ocloc", "compile", "-file", "kernel.cl", "-device", gpu, "-options", options]
    dump = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(folder)}
    done = subprocess.run(command, cwd=folder, env=os.environ | dump, capture_output=True, text=True)
    assert done.returncode == 0 and "Build succeeded" in done.stdout, f"{kernel}\n{done.stdout}{done.stderr}"
    return max((path.read_text() for path in folder.glob("*.asm")), key=len)


@pytest.mark.parametrize("gpu", ["kbl", "tgllp"])  # UHD 630 and Iris Xe
@pytest.mark.parametrize("types", [TYPES[:2], TYPES[2:]], ids=["few", "most"])
def test_intels_compiler_takes_every_kernel(tmp_path_factory, gpu, types):
    for kernel in intel_kernels(types):
        assembly = compiled(tmp_path_factory.mktemp("ocloc"), gpu, kernel)
        if kernel.detail in ("subgroups 8x32", "subgroups 8x32 half") and "int8" not in kernel.options:
            # 16 terms of 8 rows by 2 blocks, with one read of weights for each term and nothing spilled.
            loop = max(re.split(r"\n\S+:\n", assembly), key=lambda block: block.count(" mad "))
            products = re.findall(r" mad \(16\|M0\) .*?:(h?f) ", loop)
            assert products == ["hf" if "half" in kernel.detail else "f"] * 256, kernel
            assert len(re.findall(r" send", loop)) == 16, kernel
