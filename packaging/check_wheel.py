"""Refuses a release wheel that is too large, holds the wrong files, or would crash on an old CPU.

python packaging/check_wheel.py WHEEL
"""

from __future__ import annotations

import argparse
import importlib
import json
import re
import sys
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIZE_LIMIT = 6_000_000
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def linux_architecture(wheel: Path) -> str | None:
    match = re.search(r"linux\w*?_(x86_64|aarch64)\.whl$", wheel.name)
    return match[1] if match else None


def problems(wheel: Path) -> Iterator[str]:
    if wheel.stat().st_size > SIZE_LIMIT:
        yield f"it has {wheel.stat().st_size} bytes, and the limit is {SIZE_LIMIT}"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if "uif_native/py.typed" not in names:
            yield "it lacks py.typed"
        modules = [name for name in names if name.endswith((".so", ".pyd"))]
        if len(modules) != 1:
            yield f"it should hold one extension module, not {modules}"
            return
        architecture = linux_architecture(wheel)
        if architecture is None:
            return
        # auditwheel accepts a module that is named for another machine, which Python then cannot find.
        abi = wheel.name.split("-")[3].removeprefix("cp")
        if f".cpython-{abi}-{architecture}-" not in modules[0]:
            yield f"{modules[0]} is not named for this wheel's Python and architecture"
        if int.from_bytes(archive.read(modules[0])[18:20], "little") != ELF_MACHINES[architecture]:
            yield f"{modules[0]} is not compiled for {architecture}"
        if architecture == "x86_64":
            for gpu in json.loads((ROOT / "packaging/variants.json").read_text())["gpu_architectures"]:
                if not any(name.endswith(f"/{gpu}.hsaco") for name in names):
                    yield f"it lacks the kernels for {gpu}"


def audit(wheel: Path) -> int:
    """Runs `uif-native audit` from the checkout, as the wheel may be for another Python or machine."""
    package = types.ModuleType("uif_native")  # without its __init__, which needs the extension
    package.__path__ = [str(ROOT / "python/uif_native")]
    vars(package)["__version__"] = wheel.name.split("-")[1]
    sys.modules["uif_native"] = package
    return int(importlib.import_module("uif_native._cli").main(["audit", str(wheel)]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel
    found = list(problems(wheel))
    for problem in found:
        print(f"{wheel.name}: {problem}", file=sys.stderr)
    if found:
        return 1
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB, with the right contents", flush=True)
    if linux_architecture(wheel) == "x86_64":
        return audit(wheel)
    print("Its instructions are not audited: `uif-native audit` reads Linux x86-64 code only.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
