"""ONNX files of the networks, exported once and kept under build/."""

from __future__ import annotations

import hashlib
import subprocess
import sys
from pathlib import Path

from .race import Array, gaussian

_HERE = Path(__file__).resolve().parent


def model_and_input(text: str) -> tuple[str, Array]:
    """For `resnet50`, `resnet50-int8` or, with a batch size, `resnet50:16`."""
    name, _, batch = text.partition(":")
    batch = batch or "1"
    revision = hashlib.sha256((_HERE / "networks.py").read_bytes()).hexdigest()[:8]
    path = _HERE.parent / "build/bench/models" / f"{name}-{batch}-{revision}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", f"{__package__}.networks", name, batch, path], check=True)
    return str(path), gaussian((int(batch), 3, 224, 224), 1)
