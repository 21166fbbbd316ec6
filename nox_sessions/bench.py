"""The release wheel's speed, and the example that it runs. See docs/benchmarking.md."""

from __future__ import annotations

from pathlib import Path

import nox

from ._engine_free import Target, wheel_for
from ._tools import ROOT, environment, on_path

PEERS = ["numpy", "torch==2.13.0", "onnxruntime", "ncnn"]
TOOLS = ["huggingface_hub", "matplotlib", "ml_dtypes", "onnx", "py-cpuinfo", "safetensors"]
EXAMPLE_NEEDS = ["huggingface_hub", "numpy", "py-cpuinfo", "safetensors", "scikit-image"]


def _with_release_wheel(
    session: nox.Session, name: str, *requirements: str, bare: tuple[str, ...] = ()
) -> Path:
    """The Python of an environment that holds the wheel. `bare` packages come without dependencies."""
    wheel, python = (
        wheel_for(session, Target.find(session)),
        environment(session, name, *requirements) / "python",
    )
    install: list[str | Path] = [python, "-m", "pip", "install", "--no-deps"]
    session.run(*install, "--force-reinstall", wheel, env=on_path(), external=True, silent=True)
    if bare:
        session.run(*install, *bare, external=True, silent=True)
    return python


@nox.session(venv_backend="none")
def bench(session: nox.Session) -> None:
    """Race the release wheel against other libraries, on an idle machine. Options: `-- --help`."""
    # One of OpenVINO's dependencies reports usage.
    python = _with_release_wheel(session, "bench", *PEERS, *TOOLS, bare=("openvino",))
    session.chdir(ROOT)
    session.run(python, "-m", "benchmarks", *session.posargs, env=on_path(), external=True)


@nox.session(venv_backend="none")
def example(session: nox.Session) -> None:
    """Run a pretrained ResNet's layers on a photograph, from the release wheel. Downloads the weights."""
    python = _with_release_wheel(session, "example", *EXAMPLE_NEEDS)
    session.run(python, ROOT / "examples/resnet_layers.py", *session.posargs, env=on_path(), external=True)
