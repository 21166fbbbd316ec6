"""Writes recorded/: a release's pickles, their answers, and its signatures.

Run it only on the release, from tests/: PYTHONPATH=RELEASE/python python -m release.record
"""

import enum
import inspect
import itertools
import json
import pickle
from pathlib import Path

import numpy as np

import uif_native as uif
import uif_native.onnx as ort

from .samples import ERRORS, LAYERS, RECORDS

RECORDED = Path(__file__).parent / "recorded"
PROTOCOLS = (2, 3, 4, 5)


def answer(layer, x):
    """The result's type, and its values in one that any NumPy can store."""
    y = layer(x)
    if isinstance(y, uif.Quantized):
        return f"{y.values.dtype} {y.scale:.7g} {y.zero_point}", y.values.astype(np.float64)
    return y.dtype.name, y.astype(np.float64)


def parameters(value):
    """Each as it is written in a `def`, without annotations. Those taken only by name follow a star."""
    if not callable(value) or (isinstance(value, type) and issubclass(value, enum.Enum | Exception)):
        return []
    plain = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    return ["* " * (each.kind is each.KEYWORD_ONLY) + str(each) for each in plain]


def _public_names():
    for module in (uif, ort, ort.backend):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            if isinstance(value, type):
                inherited = {*dir(int), *dir(Exception)}
                for member in sorted({*dir(value), *getattr(value, "__members__", ())} - inherited):
                    if not member.startswith("_") or member in ("__call__", "__dlpack__"):
                        yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def _write_lines(name, table):
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    (RECORDED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    RECORDED.mkdir(exist_ok=True)
    objects = {name: make() for name, (make, _) in LAYERS.items()}
    layers = {}
    for name, (_, x) in LAYERS.items():
        kind, values = answer(objects[name], x)
        layers[name] = {"repr": repr(objects[name]), "result": kind, "values": values.round(7).tolist()}
    objects |= {name: kind(**fields) for name, (kind, fields) in RECORDS.items()}
    objects |= {name: kind("what went wrong") for name, kind in ERRORS.items()}
    for (name, value), protocol in zip(objects.items(), itertools.cycle(PROTOCOLS)):
        (RECORDED / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol))
    _write_lines("layers.json", layers)
    _write_lines("signatures.json", {name: parameters(value) for name, value in _public_names()})


if __name__ == "__main__":
    main()
