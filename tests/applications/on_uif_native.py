"""Runs a program after `install(fallback=False)`, and fails unless our engine ran a model for it."""

import runpy
import sys
from unittest import mock

import uif_native.onnx
from uif_native._graph.model import Model

uif_native.onnx.install(fallback=False)
del sys.argv[0]
with mock.patch.object(Model, "_run", autospec=True, side_effect=Model._run) as run:
    runpy.run_path(sys.argv[0], run_name="__main__")
sys.exit(None if run.called else "uif-native ran no model")
