"""The slower proofs of models. See docs/models.md."""

from __future__ import annotations

import nox

from ._engine_free import wheel_for
from ._tools import ROOT, TORCH

# ONNX's test suite changes with each release, and the docs count its cases.
TOOLS = [
    "hypothesis",
    "onnx==1.24.0",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "pytest",
    "scikit-image",
    TORCH,
    "transformers",
]


@nox.session
def models(session: nox.Session) -> None:
    """Run ONNX's test suite and pretrained ResNet-50. Takes a wheel to test, and pytest's arguments."""
    given = [argument for argument in session.posargs if argument.endswith(".whl")]
    wheel = given[0] if given else wheel_for(session)
    arguments = [argument for argument in session.posargs if argument not in given]
    session.install("--no-compile", *TOOLS, str(wheel))
    session.install("--force-reinstall", "--no-deps", str(wheel))  # Every build has the same version.
    proofs = sorted((ROOT / "tests" / "models").glob("proof_*.py"))
    environment = {"PYTHONPATH": None, "ORT_DISABLE_TELEMETRY": "1"}
    session.run("python", "-m", "pytest", "-q", *proofs, *arguments, env=environment)
