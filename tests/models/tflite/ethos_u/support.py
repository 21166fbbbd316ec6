"""Runs the command, and reads its files with LiteRT alone."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from uif_native._cli import main

from ..building import invoke, reference_interpreter

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items()}


class Export(NamedTuple):
    report: dict
    given: bytes  # to Vela
    compiled: bytes


def command(*arguments):
    """What it prints. Its error is raised."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["export", *map(str, arguments)])
    if status:
        raise ValueError(err.getvalue())
    return out.getvalue()


def saved(folder, source, samples=None):
    """The arguments that name them."""
    (folder / "model").write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    if samples is None:
        return [folder / "model"]
    np.save(folder / "samples.npy", samples)
    return [folder / "model", "--data", folder / "samples.npy"]


def export(folder, source, samples=None, *options, target="ethos-u55-128"):
    given, compiled = folder / "given.tflite", folder / "out.tflite"
    files = "-o", compiled, "--before-vela", given
    printed = command(*saved(folder, source, samples), "--target", target, "--json", *files, *options)
    return Export(json.loads(printed), given.read_bytes(), compiled.read_bytes())


def operators_in(data):
    table = schema.ModelT.InitFromPackedBuf(data)
    names = [
        x.customCode.decode() if x.customCode else _NAMES[max(x.builtinCode, x.deprecatedBuiltinCode)]
        for x in table.operatorCodes
    ]
    return [names[x.opcodeIndex] for x in table.subgraphs[0].operators]


def assert_wholly_on_the_npu(result):
    assert operators_in(result.compiled) == ["ethos-u"], result.report["cpu_operators"]
    assert (result.report["cpu_operators"], result.report["npu_share"]) == ([], 1)


def real_answers(result, *feeds):
    """From floats to floats in the model's own layout, as an application would do it from the report."""
    integers = []
    for x, port in zip(feeds, result.report["inputs"], strict=True):
        x = np.moveaxis(x, 1, -1) if port["channels_moved_last"] else x
        if port["scale"]:
            x = np.clip(np.rint(x / port["scale"]) + port["zero_point"], -128, 127)
        integers.append(np.ascontiguousarray(x, port["dtype"]))
    answers = []
    for y, port in zip(
        invoke(reference_interpreter(result.given), integers), result.report["outputs"], strict=True
    ):
        y = (y.astype(np.float32) - port["zero_point"]) * np.float32(port["scale"]) if port["scale"] else y
        answers.append(np.moveaxis(y, -1, 1) if port["channels_moved_last"] else y)
    return answers


def error_of(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
