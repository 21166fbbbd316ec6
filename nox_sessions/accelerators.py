"""The proofs for other makers' accelerators, as far as they go without one. See docs/vitis.md."""

from __future__ import annotations

import nox

from ._tools import ROOT, TORCH, environment
from .models import install_with_wheel, run_pytest

QUARK = ["amd-quark==0.13", "onnx==1.22.0", "onnxruntime", TORCH]  # It fails with a newer onnx.


@nox.session
def vitis(session: nox.Session) -> None:
    """Compare `quantize --target vitis` with AMD Quark. Takes a wheel to test, and pytest's arguments."""
    arguments = install_with_wheel(session, TORCH, "onnxruntime", "scikit-image", "transformers")
    session.env["QUARK_PYTHON"] = str(environment(session, "quark", *QUARK) / "python")
    run_pytest(session, "-s", ROOT / "tests/optimize/vitis/proof_quark.py", *arguments)


@nox.session
def providers(session: nox.Session) -> None:
    """Hand sessions to an ONNX Runtime that has OpenVINO. Takes a wheel to test, and pytest's arguments."""
    arguments = install_with_wheel(session, "onnxruntime-openvino==1.24.1")
    run_pytest(session, ROOT / "tests/applications/proof_openvino.py", *arguments)
