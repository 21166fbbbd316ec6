import os
import platform
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HERE = Path(__file__).parent
SETTINGS = ("UIF_NATIVE_VARIANT", "UIF_NATIVE_NUM_THREADS", "OMP_NUM_THREADS")

x86_only = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs x86-64")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def tool(name):
    path = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def run(*command, check=True, **variables):
    """Run a command with these environment variables, and none of our settings from outside."""
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    environment |= {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=240
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def python(code, **options):
    """Run code in a new interpreter, with uif_native imported as uif."""
    source = f"import uif_native as uif\n{textwrap.dedent(code)}"
    return run(sys.executable, "-c", source, OPENBLAS_NUM_THREADS=1, **options)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
