"""The fixtures `gpu` and `device` are emulated, or with UIF_NATIVE_TEST_GPU=1 this machine's AMD GPUs."""

import os
import platform
import sys

import pytest
from hip_double import ARCHITECTURES, FAMILIES, Double, need

import uif_native as uif
from uif_native._backends.hip import discovery

if (sys.platform, platform.machine()) != ("linux", "x86_64"):
    collect_ignore_glob = ["test_*.py"]

ON_HARDWARE = os.environ.get("UIF_NATIVE_TEST_GPU") == "1"


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    if ON_HARDWARE:
        gpus = uif.devices()[1:]
        assert gpus, discovery.report()["reason"]
        metafunc.parametrize("device", gpus, indirect=True)
    else:
        metafunc.parametrize("device", FAMILIES, indirect=True)


@pytest.fixture(scope="session")
def code_objects():
    need(discovery.code_objects(), "a build with GPU kernels (for one in place, -DUIF_HIP=ON)")
    return discovery.code_objects()


@pytest.fixture(scope="session")
def built_double(code_objects, tmp_path_factory):
    if ON_HARDWARE:
        pytest.skip("this test is for the emulated GPU")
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
        return uif.devices()[1]
    request.getfixturevalue("double").plug(monkeypatch, *ARCHITECTURES, machine=shared_machine)
    return f"hip:{ARCHITECTURES.index('gfx942')}"


@pytest.fixture
def device(request, gpu):
    """A GPU of each family in turn."""
    return request.param if ON_HARDWARE else f"hip:{ARCHITECTURES.index(request.param)}"
