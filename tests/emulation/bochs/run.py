"""Runs a single-threaded x86-64 Linux program on a CPU that Bochs emulates, AVX-512 included.

There is no operating system: the boot ROM in this folder stands in for Linux. The program may be linked
against glibc, and nothing else. Needs `ziglang`, and Debian's bochs, bochs-term and vgabios.
"""

from __future__ import annotations

import argparse
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOADER = "ld-linux-x86-64.so.2"
GLIBC = [
    LOADER,
    "libc.so.6",
    "libm.so.6",
    "libpthread.so.0",
    "libdl.so.2",
    "librt.so.1",
]
LIBRARY_FOLDERS = ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu", "lib64"]
CYLINDERS, HEADS, SECTORS = 90, 16, 63  # as much as machine.h has room for

# The ROM must leave the program's vector registers alone.
ROM_FLAGS = """
--target=x86_64-none-elf -Os -ffreestanding -fno-pic -fno-exceptions -mgeneral-regs-only -mno-red-zone
-Wall -Wextra -Werror -Wno-unused-command-line-argument
"""

CONFIGURATION = """
megs: 512
cpu: model={model}, ips=1000000, reset_on_triple_fault=0
romimage: file=rom.bin
vgaromimage: file={root}/usr/share/vgabios/vgabios.bin
ata0-master: type=disk, path=disk.img, mode=flat, cylinders={cylinders}, heads={heads}, spt={sectors}
parport1: enabled=1, file=output.txt
display_library: term
vga: update_freq=1, realtime=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: bochs.log
"""


def build_rom(folder: Path) -> None:
    zig = [sys.executable, "-m", "ziglang"]
    objects = []
    for name in ("boot.S", "machine.cpp", "linux.cpp"):
        objects.append(folder / f"{name}.o")
        subprocess.run([*zig, "clang", *ROM_FLAGS.split(), "-c", HERE / name, "-o", objects[-1]], check=True)
    link = [*zig, "ld.lld", "-T", str(HERE / "rom.ld"), "--oformat", "binary"]
    subprocess.run([*link, *objects, "-o", folder / "rom.bin"], check=True)


def find_library(sysroot: Path, name: str) -> Path:
    for folder in LIBRARY_FOLDERS:
        if (sysroot / folder / name).is_file():
            return sysroot / folder / name
    raise SystemExit(f"There is no x86-64 {name} under {sysroot}; pass --sysroot.")


def write_disk(path: Path, files: dict[str, bytes]) -> None:
    """Writes the `Directory` of linux.cpp, and then the files."""
    directory_size, disk_size = 4096, CYLINDERS * HEADS * SECTORS * 512
    entries, contents = b"", b""
    for name, data in files.items():
        entries += struct.pack("<48sQQ", name.encode(), directory_size + len(contents), len(data))
        contents += data + bytes(-len(data) % 16)
    used = directory_size + len(contents)
    if used > disk_size:
        raise SystemExit(
            f"The program and glibc take {used} bytes, and the disk holds {disk_size}; strip the program."
        )
    path.write_bytes((struct.pack("<QQ", used, len(files)) + entries).ljust(directory_size, b"\0") + contents)
    os.truncate(path, disk_size)


def bochs_command(root: Path) -> tuple[list[str], dict[str, str]]:
    environment = {**os.environ, "TERM": "vt100"}
    command = [str(root / "usr/bin/bochs-bin")]
    if not os.path.exists(command[0]):
        command = [str(root / "usr/bin/bochs")]
    if root != Path("/"):  # unpacked from a newer Debian, so it brings its own glibc
        libraries = next(root.glob("usr/lib/*-linux-gnu"))
        command = [
            str(next(libraries.glob("ld-linux*.so.?"))),
            "--library-path",
            str(libraries),
            *command,
        ]
        environment["LTDL_LIBRARY_PATH"] = str(libraries / "bochs/plugins")
    usage = subprocess.run([*command, "--help"], env=environment, capture_output=True, text=True)
    starts_in_debugger = "Emulator 2." in usage.stdout + usage.stderr and "-rc " in usage.stderr
    return [
        *command,
        "-q",
        "-f",
        "bochsrc",
        *(["-rc", "continue"] if starts_in_debugger else []),
    ], environment


def run(args: argparse.Namespace, folder: Path) -> int:
    build_rom(folder)
    command_line = "".join(f"{word}\0" for word in [LOADER, "/program", *args.arguments])
    libraries = {name: find_library(args.sysroot, name).read_bytes() for name in GLIBC}
    write_disk(
        folder / "disk.img",
        {
            "command": command_line.encode(),
            **libraries,
            "program": args.program.read_bytes(),
        },
    )
    root = args.bochs_root.resolve()
    (folder / "bochsrc").write_text(
        CONFIGURATION.format(
            model=args.model,
            root=root,
            cylinders=CYLINDERS,
            heads=HEADS,
            sectors=SECTORS,
        )
    )
    (folder / "continue").write_text("continue\nquit\n")
    for name in ("output.txt", "bochs.log"):
        (folder / name).touch()

    command, environment = bochs_command(root)
    try:
        messages = subprocess.run(
            command, cwd=folder, env=environment, timeout=args.timeout,
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
        ).stderr.decode(errors="replace")  # fmt: skip
    except subprocess.TimeoutExpired:
        messages = f"Stopped after {args.timeout} s."
    output = (folder / "output.txt").read_text(errors="replace")
    ending = re.fullmatch(r"(.*)\nexit status ([0-9a-f]+)\n", output, re.DOTALL)
    if ending:
        print(ending[1], end="")
        return int(ending[2], 16)
    log = (folder / "bochs.log").read_text(errors="replace").splitlines()[-30:]
    print(
        output,
        *log,
        messages,
        "The program did not reach its end.",
        sep="\n",
        file=sys.stderr,
    )
    return 125


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sysroot",
        type=Path,
        default=Path("/"),
        help="where an x86-64 glibc is installed",
    )
    parser.add_argument(
        "--bochs-root",
        type=Path,
        default=Path("/"),
        help="where Bochs is installed or unpacked",
    )
    parser.add_argument("--timeout", type=float, default=3600, help="in seconds")
    parser.add_argument("model", help="one that `bochs --help cpu` lists, such as tigerlake")
    parser.add_argument("program", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bochs-") as folder:
        return run(args, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
