"""``python -m uif_native.cpuinfo``: the CPU, the variant chosen for it, and why."""

import sys

from ._cli import main as _main

__all__: list[str] = []  # The command and its JSON are the interface.

if __name__ == "__main__":
    sys.exit(_main(["cpuinfo", *sys.argv[1:]]))
