"""The fixtures `gpu` and `device` are emulated AMD GPUs, unless UIF_NATIVE_TEST_GPU is set.

That is 1 for this machine's GPUs, HIP's and OpenCL's, or the name of one device.
"""

import os
import platform
import sys

import pytest
from hip_double import ARCHITECTURES, FAMILIES, Double, need

import uif_native as uif
from uif_native._backends import select
from uif_native._backends.hip import discovery

if (sys.platform, platform.machine()) != ("linux", "x86_64"):
    collect_ignore_glob = ["test_*.py"]

ON_HARDWARE = os.environ.get("UIF_NATIVE_TEST_GPU")


def real_devices():
    names = uif.devices()[1:] if ON_HARDWARE == "1" else [select(ON_HARDWARE).name]
    assert names, "no GPU is usable: see `uif-native cpuinfo`"
    return names


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    if ON_HARDWARE:
        metafunc.parametrize("device", real_devices(), indirect=True)
    else:
        metafunc.parametrize("device", FAMILIES, indirect=True)


@pytest.fixture(scope="session")
def code_objects():
    need(discovery.code_objects(), "a build with GPU kernels (for one in place, -DUIF_HIP=ON)")
    return discovery.code_objects()


@pytest.fixture(scope="session")
def built_double(request, tmp_path_factory):
    if ON_HARDWARE:
        pytest.skip("this test is for the emulated GPU")
    request.getfixturevalue("code_objects")
    return Double(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def double(built_double):
    misuses = built_double.count("misuses")
    yield built_double
    assert built_double.count("misuses") == misuses


@pytest.fixture(scope="session")
def shared_machine():
    return discovery.Machine()


@pytest.fixture
def gpu(request, monkeypatch, shared_machine):
    """One GPU, for what does not depend on the architecture. When emulated, it is not the current device."""
    if ON_HARDWARE:
        return real_devices()[0]
    request.getfixturevalue("double").plug(monkeypatch, *ARCHITECTURES, machine=shared_machine)
    return f"hip:{ARCHITECTURES.index('gfx942')}"


@pytest.fixture
def hip(gpu):
    if not gpu.startswith("hip"):
        pytest.skip("this test is for HIP")
    return gpu


@pytest.fixture
def device(request, gpu):
    """A GPU of each family in turn."""
    return request.param if ON_HARDWARE else f"hip:{ARCHITECTURES.index(request.param)}"
