"""The slower proofs of models and of applications. See docs/testing.md."""

from __future__ import annotations

from pathlib import Path

import nox

from . import _opencl
from ._engine_free import wheel_for
from ._tools import LITERT, ROOT, TORCH, extras, require

# ONNX's test suite changes with each release, and the docs count its cases.
TOOLS = [
    "onnx==1.24.0",
    "onnxruntime",
    "onnxscript",
    "scikit-image",
    TORCH,
    "transformers",
]
PIPER = "piper-tts==1.8.0"
# By the name of its test, what each application needs. Piper gives silero-vad something to hear.
APPLICATIONS = {
    "fastembed": ["fastembed==0.10.0"],
    "magika": ["magika==1.0.3"],
    "piper": [PIPER, "huggingface_hub"],
    "rapidocr": ["rapidocr==3.10.0"],
    "silero": ["silero-vad==6.3", TORCH, PIPER, "huggingface_hub"],
}
# Where NumPy does the most: types, sizes, feeds, and the operators that it computes.
QUICK_TESTS = [
    "bindings",
    "interface",
    "leniency",
    "narrow_types",
    "resizing",
    "session_options",
    "statistics",
]
TFLITE_TESTS = ROOT / "tests/models/tflite"
ETHOS_U_TESTS = TFLITE_TESTS / "ethos_u"
ZOO_PROOFS = ROOT / "tests/zoo/proof_entries.py"
# One entry that is exported and one that is published as ONNX. They share the environment of `models`.
QUICK_ZOO = [
    "test_image_classification[resnet50-ConvNext]",
    "test_text_embedding[minilm-sentence-transformers/all-MiniLM-L6-v2]",
    "test_every_entry_and_recipe_has_a_proof",
    "test_an_export_that_fixed_a_size_is_refused",
]


def install_with_wheel(session: nox.Session, *requirements: str, extra: str = "onnx") -> list[str]:
    """The wheel is the one among the session's arguments, or the checkout's. Returns the other arguments."""
    given = [argument for argument in session.posargs if argument.endswith(".whl")]
    wheel = Path(session.invoked_from, given[0]).resolve() if given else wheel_for(session)
    session.install("--no-compile", "hypothesis", "pytest", *requirements, f"{wheel}[{extra}]")
    session.install("--force-reinstall", "--no-deps", str(wheel))  # Every build has the same version.
    return [argument for argument in session.posargs if argument not in given]


def run_pytest(session: nox.Session, *arguments: str | Path) -> None:
    environment = {"PYTHONPATH": None, "ORT_DISABLE_TELEMETRY": "1"}
    session.run("python", "-m", "pytest", "-q", *arguments, env=environment)


@nox.session
def models(session: nox.Session) -> None:
    """Run ONNX's test suite and published models. Takes a wheel to test, and pytest's arguments."""
    arguments = install_with_wheel(session, *TOOLS, LITERT, extra="tflite,zoo")
    quick_zoo = [f"{ZOO_PROOFS}::{name}" for name in QUICK_ZOO]
    proofs = [*sorted((ROOT / "tests/models").glob("proof_*.py")), TFLITE_TESTS / "proof_mediapipe.py"]
    run_pytest(session, *proofs, *quick_zoo, *arguments)
    if not arguments:
        _opencl.prove(session, is_quick=True)


@nox.session
def opencl(session: nox.Session) -> None:
    """Test the OpenCL back end on three runtimes. Takes a wheel; `--race` times it beside CLBlast instead."""
    if "--race" in session.posargs:
        install_with_wheel(session, extra="opencl")
        _opencl.race(session)
    else:
        install_with_wheel(session, *TOOLS, extra="onnx,opencl")
        _opencl.prove(session, is_quick=False)


@nox.session
def tensorflow(session: nox.Session) -> None:
    """Compare Keras models and SavedModels with TensorFlow. Takes a wheel to test, and pytest's arguments."""
    arguments = install_with_wheel(session, LITERT, "scipy", extra="tensorflow")
    run_pytest(session, TFLITE_TESTS / "proof_tensorflow.py", *arguments)
    session.chdir(ROOT)
    session.run("python", "-m", "tests.models.tflite.mutation", "50000", env={"PYTHONPATH": None})


@nox.session(reuse_venv=False)  # Its first proof needs an environment with nothing but the extra.
def ethos_u(session: nox.Session) -> None:
    """Race TensorFlow's own conversion in Vela's cycles. Takes a wheel to test, and pytest's arguments."""
    arguments = install_with_wheel(session, extra="ethos-u")
    run_pytest(session, ETHOS_U_TESTS / "proof_extra.py", *arguments)
    install_with_wheel(session, *TOOLS, extra="ethos-u,tensorflow")
    run_pytest(session, *(ETHOS_U_TESTS / f"proof_{x}.py" for x in ("networks", "mobilenet")), *arguments)


@nox.session
def zoo(session: nox.Session) -> None:
    """Compare every model of the zoo with its original. Takes a wheel to test, and pytest's arguments."""
    require(session, "espeak-ng", "espeak-ng")
    arguments = install_with_wheel(session, TORCH, "onnxruntime", "scikit-image", "scipy", extra="zoo")
    session.install("--no-deps", "timm")  # for DETR's original
    run_pytest(session, ZOO_PROOFS, *arguments)


@nox.session
def applications(session: nox.Session) -> None:
    """Compare published applications on us and on ONNX Runtime. Takes a wheel, and names such as magika."""
    names = [name for name in APPLICATIONS if name in session.posargs] or list(APPLICATIONS)
    needs = dict.fromkeys(requirement for name in names for requirement in APPLICATIONS[name])
    arguments = [x for x in install_with_wheel(session, "onnxruntime", *needs) if x not in names]
    proofs = ROOT / "tests/applications/proof_applications.py"
    run_pytest(session, *(f"{proofs}::test_{name}" for name in names), *arguments)


@nox.session
def old_numpy(session: nox.Session) -> None:
    """Run the tests of models on NumPy 1.26. Takes a wheel, `--quick`, and pytest's arguments."""
    is_quick, folder = "--quick" in session.posargs, ROOT / "tests/models"
    others = [TORCH, "onnxscript", LITERT, *extras("ethos-u")]
    tools = ["numpy==1.26.*", "onnxruntime", *([] if is_quick else others)]
    arguments = [x for x in install_with_wheel(session, *tools) if x != "--quick"]
    run_pytest(
        session, *([folder / f"test_{x}.py" for x in QUICK_TESTS] if is_quick else [folder]), *arguments
    )


@nox.session
def optimize(session: nox.Session) -> None:
    """Hold `quantize` and `prune` to their targets. Takes a wheel, `--quick`, and pytest's arguments."""
    is_quick, folder = "--quick" in session.posargs, ROOT / "tests/optimize"
    tools = [TORCH, "matplotlib", "onnxruntime", *([] if is_quick else ["scikit-image", "transformers"])]
    arguments = [x for x in install_with_wheel(session, *tools) if x != "--quick"]
    quick = [f"{folder / 'proof_fashion_mnist.py'}::test_quick_example"]
    run_pytest(session, "-s", *(quick if is_quick else sorted(folder.glob("proof_*.py"))), *arguments)
