"""`uif-native run`."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from uif_native._cli import main

from .support import assert_close, model, normal, reference

CLASSIFIER = model(
    "(float[N,3,8,8] x) => (float[N,6] y)",
    "c = Conv(x, w) r = Relu(c) g = GlobalAveragePool(r) y = Flatten(g)",
    w=(6, 3, 3, 3),
)
RAW = ["--stretch", "--mean", "0", "--std", "1", "--divisor", "1"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(CLASSIFIER, "net.onnx")
    onnx.save(model("(float[1,3,H,W] x) => (float[] y)", "y = Identity(x)"), "echo.onnx")
    onnx.save(
        model("(float[2] a, float[2] b) => (float[2] y, float[2] file)", "y = Sub(a, b) file = Neg(a)"),
        "two.onnx",
    )
    np.save("x.npy", normal(1, 3, 8, 8))
    Image.new("RGB", (20, 10), (255, 0, 51)).save("pink.png")


def run(capsys, *arguments):
    assert main(["run", *arguments]) == 0
    return capsys.readouterr().out


def seen(capsys, image, *options):
    """What the model is given, as (height, width, channels)."""
    run(capsys, "echo.onnx", image, "-o", "seen.npy", *options)
    return np.load("seen.npy")[0].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffa\r\nb\r\nc\r\nd\r\ne\r\nf\r\n\r\n".encode()),
        ("labels.txt", "a\nb\nc\nd\ne\nf".encode("utf-16")),
        ("config.json", json.dumps({"id2label": dict(enumerate("abcdef"))}).encode()),
    ],
)
def test_top_classes(capsys, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    scores = reference(CLASSIFIER, {"x": np.load("x.npy")})[0][0]
    best = scores.argmax()
    arguments = ["net.onnx", "x.npy", "--top", "2", "--labels", name]
    (top,) = json.loads(run(capsys, *arguments, "--json"))["runs"][0]["outputs"][0]["top"]
    assert [entry["index"] for entry in top] == np.argsort(-scores)[:2].tolist()
    assert top[0]["probability"] == pytest.approx(np.exp(scores[best]) / np.exp(scores).sum(), 1e-4)
    assert run(capsys, *arguments).splitlines()[2].split()[1:] == [str(best), "abcdef"[best]]


def test_labels_go_to_the_output_that_they_fit(capsys, tmp_path):
    onnx.save(model("(float[1,3] x) => (float[] x, float[] y)", "y = MatMul(x, w)", w=np.eye(3, 2)), "m.onnx")
    np.save("x.npy", np.float32([[1, 2, 3]]))
    (tmp_path / "labels.txt").write_text("cat\ndog")
    (report,) = json.loads(run(capsys, "m.onnx", "x.npy", "--labels", "labels.txt", "--json"))["runs"]
    assert [output["top"][0][0]["label"] for output in report["outputs"]] == [None, "dog"]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("N,H,W,3", [1, 4, 6, 3]),
        ("N,C,H,W", [1, 3, 4, 6]),
        ("N,C,9,9", [1, 3, 9, 9]),
        ("N,H,9,1", [1, 4, 9, 1]),
    ],
)
def test_random_data_is_laid_out_as_the_model_says(capsys, declared, shape):
    onnx.save(model(f"(float[{declared}] x) => (float[] y)", "y = Identity(x)"), "m.onnx")
    assert f"random data of shape {shape}" in run(capsys, "m.onnx", "--size", "4x6")


def test_several_files_are_joined_into_a_batch(capsys):
    x = np.load("x.npy")
    np.save("other.npy", np.asfortranarray(-x[0]).astype(">f8"))
    assert "converted from float64, batch axis added" in run(
        capsys, "net.onnx", "x.npy", "other.npy", "-o", "y.npy"
    )
    assert_close(np.load("y.npy"), reference(CLASSIFIER, {"x": np.concatenate([x, -x])})[0])


def test_inputs_by_name(capsys):
    np.save("p.npy", np.float32([5, 7]))
    np.save("q.npy", np.float32([1, 2]))
    run(capsys, "two.onnx", "b=q.npy", "-o", "out.npz", "p.npy")
    with np.load("out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {"y": [4, 5], "file": [-5, -7]}


def test_profile_and_trace(capsys, tmp_path):
    conv, pool = json.loads(run(capsys, "net.onnx", "--profile", "--json"))["profile"]
    assert (conv["operator"], pool["operator"], pool["gflops"]) == ("Conv+relu", "GlobalAveragePool", None)
    assert conv["gflops"] * conv["milliseconds"] * 1e6 == pytest.approx(2 * 6 * 6 * 6 * 27)
    assert conv["algorithm"] in run(capsys, "net.onnx", "--trace", "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["ph"], second["ts"]) == ("X", first["dur"])


def test_preprocessing_is_stated_and_adjustable(capsys):
    assert "central 0.875 resized to 8x8, RGB, (value / 255 - [0.485" in run(capsys, "net.onnx", "pink.png")
    expected = (np.array([1, 0, 0.2]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(seen(capsys, "pink.png"), np.broadcast_to(expected, (224, 224, 3)), 1e-6)
    assert seen(capsys, "pink.png", *RAW, "--bgr", "--size", "1x2").tolist() == [[[51, 0, 255]] * 2]


def test_the_centre_is_kept(capsys):
    image = Image.new("RGB", (80, 40), "white")
    image.paste("black", (28, 8, 52, 32))
    image.save("framed.png")
    assert not seen(capsys, "framed.png", *RAW[1:], "--size", "10", "--crop", "0.5").any()
    assert seen(capsys, "framed.png", *RAW[1:], "--size", "10", "--crop", "1").any()


def palette():
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([10, 20, 30, 40, 50, 60])
    return image


@pytest.mark.parametrize(
    ("image", "name", "options", "expected"),
    [
        (Image.fromarray(np.uint8([[7, 200]])), "grey.png", {}, [[7] * 3, [200] * 3]),
        (Image.fromarray(np.uint16([[257, 65535]])), "deep.png", {}, [[1] * 3, [255] * 3]),
        (Image.fromarray(np.array([[True, False]])), "bits.png", {}, [[255] * 3, [0] * 3]),
        (
            Image.fromarray(np.uint8([[[9, 9, 9, 0], [0, 255, 0, 51]]])),
            "rgba.png",
            {},
            [[255] * 3, [204, 255, 204]],
        ),
        (Image.fromarray(np.uint8([[[9, 0], [9, 255]]])), "la.png", {}, [[255] * 3, [9] * 3]),
        (palette(), "palette.png", {}, [[10, 20, 30], [40, 50, 60]]),
        (palette(), "palette.gif", {"transparency": 0}, [[255] * 3, [40, 50, 60]]),
        (Image.new("CMYK", (2, 1), (255, 0, 0, 0)), "print.tiff", {}, [[0, 255, 255]] * 2),
        (Image.new("RGB", (2, 1), (1, 2, 3)), "odd.png", {"icc_profile": b"damaged"}, [[1, 2, 3]] * 2),
    ],
)
def test_images_are_read_as_a_viewer_shows_them(capsys, image, name, options, expected):
    image.save(name, **options)
    assert seen(capsys, name, *RAW, "--size", "1x2").tolist() == [expected]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation(capsys, orientation, turns):
    stored, exif = np.kron([[0, 80], [160, 240]], np.ones((8, 8))).astype(np.uint8), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save("photo.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(
        seen(capsys, "photo.jpg", *RAW, "--size", "16")[..., 0], np.rot90(stored, turns), atol=1
    )


def test_a_model_that_takes_raw_pixels_channels_last(capsys):
    onnx.save(model("(uint8[1,2,4,3] x) => (uint8[1,2,4,3] y)", "y = Identity(x)"), "raw.onnx")
    run(capsys, "raw.onnx", "pink.png", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[[[255, 0, 51]] * 4] * 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx", "absent.onnx"),
        ("x.npy", "not an ONNX model"),
        ("net.onnx absent.png", "absent.png"),
        ("net.onnx text.txt", "neither a .npy file nor an image"),
        ("net.onnx cut.png", "cannot read the image"),
        ("net.onnx cut.npy", "truncated"),
        ("net.onnx pickled.npy", "plain numbers"),
        ("net.onnx bytes.npy", "bytes.npy: input 'x' must be float32, not uint8"),
        ("net.onnx pink.png --size 9", "must have the shape"),
        ("net.onnx pink.png --mean 1,2", "--mean has 2 values"),
        ("net.onnx x.npy --labels text.txt", "6 classes, but --labels has 1"),
        ("net.onnx x.npy -o x.npy", "also an input"),
        ("net.onnx x.npy -o nowhere/y.npy", "folder"),
        ("net.onnx y=x.npy", "'y' is not one of the inputs"),
        ("two.onnx x.npy", "one file for each"),
        ("two.onnx a=x.npy a=x.npy", "one file for each"),
        ("two.onnx pink.png pink.png", "not an image's"),
        ("two.onnx -o y.npy", "must end in .npz"),
    ],
)
def test_errors_are_one_line_and_write_nothing(capsys, tmp_path, arguments, message):
    (tmp_path / "text.txt").write_text("text")
    (tmp_path / "cut.png").write_bytes((tmp_path / "pink.png").read_bytes()[:50])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    np.save("pickled.npy", np.array([{}]))
    np.save("bytes.npy", np.zeros((1, 3, 8, 8), np.uint8))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["run", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
