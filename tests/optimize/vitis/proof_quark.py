"""The Vitis form beside AMD Quark's, which `nox -s vitis` installs. Unoptimised ONNX Runtime scores both."""

import os
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from benchmarks.published import path
from models import architectures as nets
from models.support import reference_session

from uif_native.optimize import quantize

from ..published import crops
from ..support import ROOT, architecture, relative_error
from . import networks
from .form import Form
from .gallery import gallery
from .test_form import STRAINED, strained


@pytest.fixture
def quark(tmp_path):
    def run(*arguments):
        command = [os.environ["QUARK_PYTHON"], Path(__file__).with_name("quark_driver.py"), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]

    return run


@pytest.fixture
def by_quark(quark, tmp_path):
    def quantized(source, samples, *options):
        np.save(tmp_path / "samples.npy", samples)
        quark("quantize", source, "samples.npy", "quark.onnx", *options)
        return onnx.load(tmp_path / "quark.onnx")

    return quantized


@pytest.fixture
def moved_by_quark(quark, tmp_path):
    def moved(*models):
        """For each, whether Quark's pass for the compilers' limits changes it."""
        paths = [tmp_path / f"{number}.onnx" for number in range(len(models))]
        for model, file in zip(models, paths, strict=True):
            onnx.save(model, file)
        quark("refine", *paths)
        return [onnx.load(file).graph != model.graph for model, file in zip(models, paths, strict=True)]

    return moved


@pytest.fixture(scope="module")
def fashion():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/optimize")
        module = import_module("fashion")
        for build in (networks.separable, networks.gated, networks.joined):
            patch.setitem(module.NETWORKS, build.__name__, build)
        yield module


def outputs(source, batches):
    session = reference_session(source)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x})[0] for x in batches])


def assert_same_form(ours, theirs):
    ours, theirs = Form(ours), Form(theirs)
    assert not theirs.faults(), "the tests' rules are stricter than AMD's"
    assert not ours.faults()
    assert ours.outline() == theirs.outline()


def test_each_operator_has_quarks_form(by_quark, tmp_path):
    source, samples = gallery()
    onnx.save(source, tmp_path / "gallery.onnx")
    assert_same_form(quantize(source, samples, target="vitis")[0], by_quark("gallery.onnx", samples))


def test_quark_finds_no_scale_to_move(moved_by_quark):
    cases = [gallery(), *map(strained, STRAINED), *(architecture(x.__name__) for x in nets.INPUT_SHAPES)]
    models = [quantize(source, samples, target="vitis")[0] for source, samples in cases]
    spoiled = onnx.load_from_string(models[0].SerializeToString())
    form = Form(spoiled)
    weights = form.makers[next(x for x in form.nodes if x.op_type == "Conv").input[1]]
    spoiled.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(2**-30), "tiny"))
    weights.input[1] = "tiny"
    assert moved_by_quark(spoiled, *models) == [True] + [False] * len(models)


@pytest.mark.parametrize("kind", ["residual", "depthwise", "separable", "gated", "joined"])
def test_fashion_mnist_loses_at_most_half_a_point(kind, fashion, by_quark, moved_by_quark):
    (images, labels), (unseen, answers) = fashion.read("train"), fashion.read("t10k")
    original = fashion.trained(kind, images, labels, ROOT / "build/fashion", epochs=1, width=16)
    ours, report = quantize(original, images[:512], target="vitis")
    theirs = by_quark(original, images[:512])
    models = {"float32": original, "ours": ours, "Quark": theirs}
    logits = {name: outputs(model, np.split(unseen, 100)) for name, model in models.items()}
    scores = {name: 100 * np.mean(x.argmax(1) == answers) for name, x in logits.items()}
    errors = {name: relative_error(x, logits["float32"]) for name, x in logits.items()}
    print(f"\n{kind}:", "; ".join(f"{name} {scores[name]:.2f}%, error {errors[name]:.3f}" for name in models))
    assert scores["ours"] >= scores["float32"] - 0.5 and scores["float32"] > 80
    assert not report["kept_in_float"] and not report["float_operators"] and report["opset"] == 17
    assert_same_form(ours, theirs)
    assert moved_by_quark(ours) == [False]


def test_resnet50_errs_less_than_quarks(by_quark, moved_by_quark):
    samples, unseen = ([feed["pixel_values"] for feed in crops(32, seed)] for seed in (0, 1))
    original, samples = path("resnet50"), np.concatenate(samples)
    ours, report = quantize(original, samples, target="vitis")
    models = {
        "ours": ours,
        "Quark": by_quark(original, samples),
        "Quark with CLE": by_quark(original, samples, "cle"),
    }
    expected, errors = outputs(original, unseen), {}
    for name, model in models.items():
        actual = outputs(model, unseen)
        errors[name], agreement = (
            relative_error(actual, expected),
            np.mean(actual.argmax(1) == expected.argmax(1)),
        )
        print(f"\nResNet-50, {name}: error {errors[name]:.3f}, top-1 agreement {agreement:.0%}", end="")
    assert min(errors, key=errors.get) == "ours"
    assert not report["kept_in_float"] and not report["float_operators"] and report["opset"] == 17
    assert_same_form(ours, models["Quark"])
    assert moved_by_quark(ours) == [False]
