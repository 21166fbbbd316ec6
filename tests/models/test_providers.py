"""Handing a session to the real ONNX Runtime, for a provider that only it has."""

import pickle
import sys
import types
import warnings

import numpy as np
import onnxruntime
import pytest

import uif_native.onnx as ours
from uif_native.onnx import _real

from .test_install import path_without_onnxruntime, python  # noqa: F401
from .test_interface import CPU, X, errors_of, two_outputs

AZURE, VITIS, CUDA = "AzureExecutionProvider", "VitisAIExecutionProvider", "CUDAExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"


@pytest.fixture(autouse=True)
def forgets_the_real_one(monkeypatch):
    monkeypatch.setattr(_real, "_spec", None)
    monkeypatch.setattr(_real, "_module", None)


@pytest.fixture
def amd(monkeypatch):
    """In place of AMD's build of ONNX Runtime: it notes what it is asked, and computes on the CPU."""
    module = types.ModuleType("onnxruntime")
    vars(module).update(vars(onnxruntime), asked=[], has_driver=True)

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **named):
            module.asked.append((options, providers, named))
            self.wanted = dict(x if isinstance(x, tuple) else (x, {}) for x in providers)
            if self.wanted[VITIS].get("target") == "none":
                raise onnxruntime.capi.onnxruntime_pybind11_state.Fail("there is no such target")
            super().__init__(model, options, [CPU])

        def get_providers(self):
            return [VITIS, CPU] if module.has_driver else [CPU]

        def get_provider_options(self):
            return {CPU: {}} | self.wanted

    module.InferenceSession, module.get_available_providers = Session, lambda: [VITIS, CPU]
    monkeypatch.setitem(sys.modules, "onnxruntime", module)
    return module


def told(action):
    """What it gives, and its only warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    (warning,) = caught
    assert warning.filename == __file__
    return result, str(warning.message)


def works(session):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return session.run(["z"], {"x": X})[0].tolist() == [[-1, 2]]


def test_a_provider_of_the_installed_onnx_runtime():
    options = ours.SessionOptions(intra_op_num_threads=1)
    options.add_free_dimension_override_by_name("N", 1)
    session, warning = told(lambda: ours.InferenceSession(two_outputs(), options, [CUDA, AZURE, CPU]))
    assert f"lacks {AZURE}, so the real ONNX Runtime runs" in warning and f"{CUDA}: not available" in warning
    assert (
        session.get_providers() == onnxruntime.InferenceSession(two_outputs(), None, [AZURE]).get_providers()
    )
    assert works(session) and session.get_inputs()[0].shape == [1, 2]
    with pytest.raises(errors_of(ours).InvalidArgument):
        session.run(None, {"x": X[0]})
    binding, y = session.io_binding(), np.zeros_like(X)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == [[1, 0]]
    twin = pickle.loads(pickle.dumps(session))
    assert twin.get_providers() == [AZURE, CPU] and works(twin)
    with pytest.raises(FileNotFoundError) as missing:
        ours.InferenceSession("missing.onnx", providers=[AZURE])
    assert isinstance(missing.value, errors_of(ours).NoSuchFile)


@pytest.mark.parametrize("kind", [ours.SessionOptions, onnxruntime.SessionOptions], ids=["ours", "theirs"])
def test_options_reach_the_provider(amd, kind):
    options, own = kind(), {"cache_dir": "cache", "target": "X2"}
    options.intra_op_num_threads = 1
    options.add_session_config_entry("ep.context_embed_mode", "1")
    session, _ = told(
        lambda: ours.InferenceSession(two_outputs(), options, [VITIS], [own], enable_fallback=0)
    )
    ((theirs, providers, named),) = amd.asked
    assert (providers, named) == ([(VITIS, own)], {"enable_fallback": 0})
    assert (theirs.intra_op_num_threads, theirs.get_session_config_entry("ep.context_embed_mode")) == (1, "1")
    assert session.get_providers() == [VITIS, CPU] and session.get_provider_options()[VITIS] == own
    assert works(session)


def test_a_provider_that_was_added_to_the_options(amd):
    options = ours.SessionOptions()
    options.add_provider(VITIS, {"target": "X1"})
    session, _ = told(lambda: ours.InferenceSession(two_outputs(), options))
    assert session.get_provider_options()[VITIS] == {"target": "X1"}


@pytest.mark.parametrize("providers", [[CPU, VITIS], [CUDA, CPU, VITIS], [CUDA], [MIGRAPHX]])
def test_the_session_stays_ours_unless_such_a_provider_comes_first(amd, providers):
    session, warning = told(lambda: ours.InferenceSession(two_outputs(), providers=providers))
    assert f"uif-native uses {CPU}" in warning and session.get_providers() == [CPU]
    assert works(session) and not amd.asked


def test_a_provider_that_does_not_start_leaves_the_session_to_us(amd):
    amd.has_driver = False
    session, warning = told(lambda: ours.InferenceSession(two_outputs(), providers=[VITIS]))
    assert "could not start" in warning and session.get_providers() == [CPU]
    assert works(session) and session._real is None


def test_set_providers_moves_a_session_both_ways_or_not_at_all(amd):
    session = ours.InferenceSession(two_outputs())
    with pytest.raises(errors_of(ours).Fail, match="no such target"):
        session.set_providers([VITIS], [{"target": "none"}])
    assert session.get_providers() == [CPU] and works(session)
    told(lambda: session.set_providers([VITIS]))
    assert session.get_providers() == [VITIS, CPU] and works(session)
    session.set_providers([CPU])
    assert session.get_providers() == [CPU] and works(session) and session._real is None


def test_install_says_whether_the_real_one_is_asked(python):  # noqa: F811
    script = f"""
    ours.install(fallback=False)
    import onnxruntime as ort
    def providers(*names):
        return ort.InferenceSession("plain.onnx", providers=names).get_providers()

    assert providers("{AZURE}") == ["{CPU}"]
    ours.install()
    assert providers("{CPU}") == ort.get_available_providers() == ["{CPU}"] and not is_real_loaded()
    assert providers("{CUDA}") == ["{CPU}"]
    assert providers("{AZURE}") == providers("{AZURE}") == ["{AZURE}", "{CPU}"]
    assert sys.modules["onnxruntime"] is ort
    """
    warned = python("script.py", script=script).stderr
    assert warned.count("fallback=False") == warned.count(f"lacks {AZURE}") == 1


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_real_one_that_works(python, tmp_path, is_broken):  # noqa: F811
    packages = path_without_onnxruntime(tmp_path / "packages")
    if is_broken:
        (tmp_path / "packages/onnxruntime").mkdir()
        (tmp_path / "packages/onnxruntime/__init__.py").write_text("raise OSError('its library is missing')")
    script = f"""
    for prepare in (str, ours.install):
        prepare()
        assert ours.InferenceSession("plain.onnx", providers=["{VITIS}"]).get_providers() == ["{CPU}"]
    """
    warned = python("-S", "script.py", script=script, PYTHONPATH=packages).stderr
    assert f"{VITIS}: not in the available" in warned and ("library is missing" in warned) == is_broken
