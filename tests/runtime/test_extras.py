"""What a user is told when an extra is missing."""

import re
import sys
from importlib import metadata

import pytest

from uif_native import _cli, _extras

from .support import run


def test_a_missing_extra_is_one_line_with_the_fix(monkeypatch, capsys):
    monkeypatch.setattr(
        "uif_native._cli.cpuinfo.main", lambda _: _extras.require("absent_package.part", extra="onnx")
    )
    assert _cli.main(["cpuinfo"]) == 2
    assert re.fullmatch(r'uif-native: .*absent_package.*pip install "\.\[onnx\]"\n', capsys.readouterr().err)


def test_a_broken_extra_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "broken_package.py").write_text("import its_own_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="its_own_dependency"):
        _extras.require("broken_package", extra="onnx")


@pytest.mark.parametrize(
    ("installer", "python", "command"),
    [
        ("pip", "/env/bin/python", "/env/bin/python -m pip install"),
        (None, "/my env/python", '"/my env/python" -m pip install'),
        ("uv", "/env/bin/python", "uv pip install --python /env/bin/python"),
    ],
)
def test_an_installed_copy_needs_no_clone(installer, python, command, tmp_path, monkeypatch):
    record = tmp_path / "uif_native-7.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: uif-native\nVersion: 7.1\n")
    if installer:
        (record / "INSTALLER").write_text(f"{installer}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "executable", python)
    assert f'run {command} "uif-native[zoo]==7.1", or' in _extras.missing("av", extra="zoo")


def test_a_copy_that_is_not_installed_is_not_sought_on_an_index(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    assert _extras.missing("av", extra="zoo").endswith(': in a clone of uif-native, run pip install ".[zoo]"')


@pytest.fixture
def bare_python(tmp_path, monkeypatch):
    """Runs Python in a folder with a few empty inputs, where no extra can be imported."""
    hidden = ["google", "onnx", "PIL", "elftools", "huggingface_hub", "torch", "pyopencl"]
    for name in hidden:  # `python -m` and `-c` look in the current folder first.
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    for name in ("app.py", "model.onnx", "cat.jpg"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    return lambda line: run(sys.executable, *line.split(), check=False)


@pytest.mark.parametrize(
    ("line", "package", "extra"),
    [
        ("-m uif_native.onnx app.py --flag", "protobuf", "onnx"),
        ("-muif_native.onnx", "protobuf", "onnx"),
        ("-m uif_native run model.onnx", "protobuf", "onnx"),
        ("-m uif_native run zoo:resnet50 cat.jpg", "pillow", "zoo"),
        ("-m uif_native quantize model.onnx -o out.onnx", "onnx", "onnx"),
        ("-m uif_native bench --device opencl", "pyopencl", "opencl"),
    ],
)
def test_a_command_names_the_package_and_the_extra_at_once(line, package, extra, bare_python):
    result = bare_python(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(f".*: this needs {package}, which comes with .* '{extra}' extra: .*\n", result.stderr)


def test_another_program_can_still_catch_the_import_error(bare_python, tmp_path):
    (tmp_path / "program").mkdir()
    (tmp_path / "program/__main__.py").touch()
    (tmp_path / "program/__init__.py").write_text(
        "try:\n    import uif_native.onnx\nexcept ImportError:\n    print('caught')"
    )
    assert bare_python("-m program uif_native.onnx").stdout == "caught\n"
