"""The model runner's slower proofs. See docs/models.md."""

from __future__ import annotations

import nox

from ._engine_free import wheel_for
from ._tools import ROOT

# ONNX's test suite changes with each release, and the docs count its cases.
TOOLS = [
    "onnx==1.24.0",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "pytest",
    "scikit-image",
    "torch==2.13.0",
    "transformers",
]


@nox.session
def models(session: nox.Session) -> None:
    """Run ONNX's test suite and pretrained ResNet-50 (a 100 MB download). Arguments go to pytest."""
    wheel = wheel_for(session)
    session.install(*TOOLS, wheel)
    session.install("--force-reinstall", "--no-deps", wheel)  # The version stays the same between builds.
    proofs = sorted((ROOT / "tests" / "models").glob("proof_*.py"))
    environment = {"PYTHONPATH": None, "ORT_DISABLE_TELEMETRY": "1"}
    session.run("python", "-m", "pytest", "-q", *proofs, *session.posargs, env=environment)
