"""Everything that builds, tests or measures the project. `nox --list` shows the sessions."""

import importlib
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

# Each file of nox_sessions defines the sessions of one topic.
SESSIONS = Path(__file__).resolve().parent / "nox_sessions"
sys.path.insert(0, str(SESSIONS.parent))
for file in sorted(SESSIONS.glob("[a-z]*.py")):
    importlib.import_module(f"nox_sessions.{file.stem}")
