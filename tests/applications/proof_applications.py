"""Published applications, unedited, give the answers on uif-native that they give on ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

HERE = Path(__file__).parent


def answers(folder, launcher, program, *arguments, **variables):
    output = folder / f"{program}-{len(launcher)}.npz"
    command = [sys.executable, *launcher, HERE / "programs" / f"{program}.py", output, *arguments]
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return output


@pytest.fixture
def both(tmp_path):
    """A program's answers on uif-native, and on ONNX Runtime."""
    # It hides the real one, so that no process of the program, its workers included, can use that unseen.
    (trap := tmp_path / "trap").mkdir()
    (trap / "onnxruntime.py").write_text("raise SystemExit('the real onnxruntime was imported')")
    path = os.pathsep.join(filter(None, [str(trap), os.environ.get("PYTHONPATH")]))

    def run(*program):
        ours = answers(tmp_path, [HERE / "on_uif_native.py"], *program, PYTHONPATH=path)
        return dict(np.load(ours)), dict(np.load(answers(tmp_path, [], *program)))

    return run


def test_magika(both):
    ours, theirs = both("identify_files")
    assert list(ours["labels"]) == list(theirs["labels"])
    assert list(ours["labels"][:3]) == ["json", "csv", "python"]
    assert_allclose(ours["scores"], theirs["scores"], rtol=0, atol=1e-4)


def test_rapidocr(both):
    ours, theirs = both("read_page")
    assert list(ours["texts"]) == list(theirs["texts"]) and len(ours["texts"]) == 3
    assert list(ours["texts"][:2]) == list(ours["written"][:2])  # On either, it misreads the inverted line.
    assert_allclose(ours["boxes"], theirs["boxes"], rtol=0, atol=1)
    assert_allclose(ours["scores"], theirs["scores"], rtol=0, atol=1e-3)


def test_fastembed(both):
    ours, theirs = both("embed_texts")
    for where in ("here", "in_workers"):
        assert_allclose(ours[where], theirs[where], rtol=0, atol=1e-5)
    assert (ours["here"][1:] @ ours["here"][0]).argmax() == 0  # The kitten is nearest to the cat.


def test_piper(both):
    ours, theirs = both("speak")
    for sentence in ("first", "second"):
        assert len(ours[sentence]) == len(theirs[sentence]) > ours["rate"] / 2
        assert_allclose(ours[sentence], theirs[sentence], rtol=0, atol=1e-3)  # The loudest sample is 1.


def test_silero(both, tmp_path):
    ours, theirs = both("find_speech", answers(tmp_path, [], "speak"))
    assert ours["spans"].tolist() == theirs["spans"].tolist() and len(ours["spans"]) == 2
    assert_allclose(ours["chances"], theirs["chances"], rtol=0, atol=1e-4)
