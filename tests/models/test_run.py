"""`uif-native run`."""

import io
import json
import struct
import sys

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
        ("two.onnx a=[1,2] b=absent.npy", "b: 'absent.npy' is neither a file nor a value"),
        ("two.onnx a=[1,2,3]", "must have the shape [2], not [3]"),
        ("two.onnx a=x.npy", "one file for each"),
        ("two.onnx a.npz", "holds ['a'], and nothing for the inputs ['b']"),
        ("net.onnx cut.npz", "truncated"),
        ("net.onnx pink.png --levels 0,9", "16 or 32 bits"),
        ("net.onnx nan.tiff", "not finite"),
    ],
)
def test_errors_are_one_line_and_write_nothing(capsys, tmp_path, arguments, message):
    (tmp_path / "text.txt").write_text("text")
    (tmp_path / "cut.png").write_bytes((tmp_path / "pink.png").read_bytes()[:50])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    np.save("pickled.npy", np.array([{}]))
    np.save("bytes.npy", np.zeros((1, 3, 8, 8), np.uint8))
    np.savez("a.npz", a=[1.0, 2.0])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:99])
    Image.fromarray(np.float32([[0, np.nan]])).save("nan.tiff")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["run", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


COLOURS = model("(float[1,3] x) => (float[1,3] y)", "y = Identity(x)")


def labelled(capsys, name):
    """The label of each of three classes."""
    onnx.save(COLOURS, "colours.onnx")
    report = json.loads(run(capsys, "colours.onnx", "x=[3,2,1]", "--labels", name, "--json"))
    return [entry["label"] for entry in report["runs"][0]["outputs"][0]["top"][0]]


@pytest.mark.parametrize(
    "text",
    [
        *(f"2{mark}blue\n0{mark}red\n1{mark}green" for mark in (": ", ",", "\t", " ", " = ", ". ", ";")),
        *(f"blue{mark}2\nred{mark}0\ngreen{mark}1" for mark in (": ", ",", " ")),
        "3: blue\n1: red\n2: green",
        "names:\n  2: 'blue'\n\n  # The first.\n  0: red\n  1: green",
        'index,mid,name\r\n2,/m/b,blue\r\n"0","/m/r,s","red"\r\n1,/m/g,green\r\n,,',
        "Colours\nName;Count;ID;Note\nblue;9;2.0;new\nred;8;0.0\ngreen;7;1.0;old",
        "red\n\ngreen\n\nblue",
        "{2: 'blue',\n 0: 'red',\n 1: \"green\"}",
        "# Made by hand.\nCLASSES = ('red', 'green', 'blue')",
        '{"version": 2, "labels": ["red", "green", "blue"]}',
        '{"blue": 2, "red": 0, "green": 1}',
        '{"label2id": {"blue": "2", "red": "0", "green": "1"}}',
        '{"2": ["n2", "blue"], "0": ["n0", "red"], "1": ["n1", "green"]}',
        '[{"id": 2, "name": "blue"}, {"id": 0, "name": "red"}, {"id": 1, "name": "green"}]',
        '[[2, "blue"], [0, "red"], [1, "green"]]',
    ],
)
def test_labels_go_by_their_numbers(capsys, tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert labelled(capsys, "labels") == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30 km/h\n50 km/h\n20 km/h", ["30 km/h", "50 km/h", "20 km/h"]),
        ("10 cents\n2 euros\n5 pounds", ["10 cents", "2 euros", "5 pounds"]),
        ("class 0\nclass 2\nclass 1", ["class 0", "class 2", "class 1"]),
        ("[PAD]\na\x85b\n[SEP]", ["[PAD]", "a\x85b", "[SEP]"]),
        ("0 - 2\n3 - 9\n10 - 19", ["0 - 2", "3 - 9", "10 - 19"]),
        ("7\n1\n3", ["7", "1", "3"]),
        ("0: tench, Tinca tinca\n2: cat", ["tench, Tinca tinca", None, "cat"]),
        ('{"10": 1, "2": 2, "1": 0}', ["1", "10", "2"]),
    ],
)
def test_labels_that_only_look_numbered_or_have_gaps(capsys, tmp_path, text, expected):
    (tmp_path / "labels").write_bytes(text.encode())
    assert labelled(capsys, "labels") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("grün\nrot".encode("cp1252"), "save it as UTF-8"),
        ("a\nb".encode("utf-16-le"), "save it as UTF-8"),
        (b"0: a\n1: b\n1: c", "both 'b' and 'c' have the number 1"),
        (b"0: a\nb\n2: c", "line 2, 'b', lacks the number"),
        (b"{0: 'a',\n1: b}", "neither JSON nor plain Python"),
        (b'{"size": [1, 2]}', "a list of names"),
        (b"4: a\n9: b", "6 classes, but --labels has 2 names, numbered from 4 to 9"),
        (b"\n", "empty"),
    ],
)
def test_labels_that_cannot_be_read(capsys, tmp_path, content, message):
    (tmp_path / "labels").write_bytes(content)
    assert main(["run", "net.onnx", "--labels", "labels"]) == 2
    assert message in capsys.readouterr().err


def test_a_label_that_standard_output_lacks_is_escaped(tmp_path, monkeypatch):
    (tmp_path / "labels").write_text("猫\n" * 6, encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["run", "net.onnx", "--labels", "labels"]) == 0
    assert rb"\u732b" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("pixels", "options", "scaling"),
    [
        (np.int32([0, 51, 255]), [], "0 as black and 255 as white"),
        (np.uint16([0, 51, 255]), [], "0 as black and 255 as white"),
        (np.float32([0, 51, 255]), [], "0 as black and 255 as white"),
        (np.float32([0, 0.2, 1]), [], "0 as black and 1 as white"),
        (np.int32([0, 13107, 65535]), [], "0 as black and 65535 as white"),
        (np.int32([-1000, -400, 2000]), [], "-1000 as black and 2000 as white"),
        (np.uint16([3, 200, 4095]), ["--levels", "100,600"], "100 as black and 600 as white"),
    ],
)
def test_wide_pixels_are_scaled_and_it_says_how(capsys, pixels, options, scaling):
    Image.fromarray(pixels[None]).save("wide.tiff")
    assert seen(capsys, "wide.tiff", *RAW, "--size", "1x3", *options)[0, :, 0].tolist() == [0, 51, 255]
    assert scaling in run(capsys, "net.onnx", "wide.tiff", *options)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32])
def test_a_tiff_is_turned_once(capsys, dtype):
    stored = np.array([[0, 80], [160, 240]], dtype)
    Image.fromarray(stored).save("turned.tiff", tiffinfo={274: 6})
    assert seen(capsys, "turned.tiff", *RAW, "--size", "2")[..., 0].tolist() == np.rot90(stored, -1).tolist()


def test_tiffs_whose_tags_pillow_does_not_heed(capsys, tmp_path):
    Image.fromarray(np.uint16([[0, 51, 255]])).save("negative.tiff", tiffinfo={262: 0})
    assert seen(capsys, "negative.tiff", *RAW, "--size", "1x3")[0, :, 0].tolist() == [255, 204, 0]
    path = tmp_path / "unsigned.tiff"
    Image.fromarray(np.uint32([[0, 8e8, 4e9]]).view(np.int32)).save(path)
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<HHIH", 339, 3, 1, form) for form in (2, 1))))
    assert seen(capsys, path.name, *RAW, "--size", "1x3")[0, :, 0].tolist() == [0, 51, 255]


def test_a_photograph_of_108_million_pixels(capsys):
    image = Image.new("L", (12000, 9000))
    image.paste(200, (6000, 0, 12000, 9000))
    image.save("huge.jpg")
    np.testing.assert_allclose(seen(capsys, "huge.jpg", *RAW, "--size", "1x4")[0, ::3, 0], [0, 200], atol=1)


def test_an_image_that_claims_an_absurd_size(capsys, tmp_path):
    (tmp_path / "absurd.pgm").write_bytes(b"P5 20000 20000 255 ")
    assert main(["run", "net.onnx", "absurd.pgm"]) == 2
    assert "20000x20000 pixels are too many" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_odd_exif_does_no_harm(capsys):
    stored = np.kron([[0, 80], [160, 240]], np.ones((8, 8))).astype(np.uint8)
    orientation, resolution = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution + bytes(4)
    cases = [("text.jpg", exif, -1), ("cut.png", exif[:22], 0), ("damaged.png", b"Exif\0\0rubbish!", 0)]
    for name, data, turns in cases:
        Image.fromarray(stored).save(name, exif=data, quality=100)
        np.testing.assert_allclose(
            seen(capsys, name, *RAW, "--size", "16")[..., 0], np.rot90(stored, turns), atol=1
        )


def outputs(capsys, source, *arguments):
    onnx.save(source, "m.onnx")
    (report,) = json.loads(run(capsys, "m.onnx", *arguments, "--json"))["runs"]
    return {output["name"]: output.get("values") for output in report["outputs"]}


MIXED = model(
    "(int64[N,T] ids, bool flag, float[1] gain) => (float[] y)",
    "e = Gather(table, ids) n = Neg(e) w = Where(flag, e, n) y = Mul(w, gain)",
    table=np.float32([10, 20, 30]),
)


def test_values_and_files_of_any_type(capsys, tmp_path):
    assert outputs(capsys, MIXED, "ids=[2,0]", "flag=true", "gain=2") == {"y": [[60, 20]]}
    np.save("ids.npy", np.int32([[1]]))
    (tmp_path / "gain.json").write_text("[0.5]")
    assert outputs(capsys, MIXED, "ids.npy", "gain.json", "flag=False") == {"y": [[-10]]}
    np.savez("all.npz", gain=[3.0], ids=[[0, 1]], flag=[1], unused=0)
    assert outputs(capsys, MIXED, "all.npz") == {"y": [[30, 60]]}
    assert outputs(capsys, MIXED, "all.npz", "gain=1") == {"y": [[10, 20]]}
    for wrong, message in (
        ("ids=[1.5]", "int64, which cannot hold 1.5"),
        ("ids=[7]", "['flag', 'gain'] was made up"),
    ):
        assert main(["run", "m.onnx", wrong]) == 2
        assert message in capsys.readouterr().err


def test_random_data_suits_a_language_model(capsys):
    names = ["input_ids", "attention_mask", "position_ids", "token_type_ids"]
    ports = ", ".join(f"int64[batch,tokens] {name}" for name in names)
    source = model(
        f"({ports}, float[batch,2,before,4] past_key) => (int64[] ids, int64[] rest, int64[] cache)",
        f"ids = Gather(table, input_ids) rest = Concat<axis=0>({','.join(names[1:])})"
        " cache = Shape(past_key)",
        table=[5, 6],
    )
    made = outputs(capsys, source, "--length", "4")
    assert set(*made["ids"]) == {5, 6} and made["cache"] == [1, 2, 0, 4]
    assert made["rest"] == [[1, 1, 1, 1], [0, 1, 2, 3], [0, 0, 0, 0]]


def test_strings(capsys, tmp_path):
    source = model("(string[N] x) => (string[N] y)", "y = StringConcat(x, x)", opset=20)
    (tmp_path / "lines.txt").write_text("é\nb c\n", encoding="utf-8")
    assert outputs(capsys, source, "x=42") == {"y": ["4242"]}
    assert outputs(capsys, source, 'x=["a", "b"]') == {"y": ["aa", "bb"]}
    assert "y: string[2] = ['éé', 'b cb c']" in run(capsys, "m.onnx", "lines.txt", "-o", "y.npy", "--profile")
    assert np.load("y.npy").tolist() == ["éé", "b cb c"]
    assert outputs(capsys, source, "y.npy") == {"y": ["éééé", "b cb cb cb c"]}
    assert len(outputs(capsys, source, "--length", "3")["y"]) == 3


def test_sequences(capsys):
    source = model("(seq(float[N]) x) => (seq(float[N]) y)", "y = SequenceInsert(x, last)", last=[9.0])
    assert outputs(capsys, source, "x=[[1,2],[3]]", "-o", "y.npz") == {"y.0": [1, 2], "y.1": [3], "y.2": [9]}
    assert list(outputs(capsys, source, "y.npz").values()) == [[1, 2], [3], [9], [9]]
    assert main(["run", "m.onnx", "y.npz", "-o", "y.npy"]) == 2
    assert "must end in .npz" in capsys.readouterr().err


def test_maps(capsys):
    source = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>'
        " test (map(string, float) x) => (seq(map(string, float)) y) {"
        ' v = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)'
        ' y = ai.onnx.ml.ZipMap<classlabels_strings=["p", "q"]>(v) }'
    )
    given = outputs(capsys, source, 'x={"b": 0.75, "a": 0.25}', "-o", "y.npz")
    assert given == {"y.0.keys": ["p", "q"], "y.0.values": [0.25, 0.75]}


def test_precision(capsys, monkeypatch):
    onnx.save(model("(float[1,32,32,32] x) => (float[] y)", "y = Conv(x, w)", w=(32, 32, 3, 3)), "m.onnx")

    def algorithm(*options):
        report = json.loads(run(capsys, "m.onnx", "--profile", "--repeats", "1", "--json", *options))
        return report["precision"], report["profile"][0]["algorithm"].startswith("winograd")

    assert [algorithm(), algorithm("--precision", "strict")] == [("default", True), ("strict", False)]
    monkeypatch.setenv("UIF_NATIVE_PRECISION", "strict")
    assert [algorithm(), algorithm("--precision", "fast")] == [("strict", False), ("fast", True)]
