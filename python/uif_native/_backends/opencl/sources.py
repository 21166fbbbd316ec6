"""The text of each kernel, and the options that make a tile of it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from ..gpu.device import Kernel

_OWN, _SHARED = Path(__file__).parent / "kernels", Path(__file__).parents[1] / "gpu/kernels"
_FILES = {
    "product": (_OWN / "blocks.h", _OWN / "product.h"),
    "depthwise": (_OWN / "blocks.h", _OWN / "depthwise.h"),
    "dot_products": (_OWN / "blocks.h", _OWN / "dot.h"),
    "elementwise": (_SHARED / "elementwise.h",),
    "gather_elements": (_SHARED / "gather.h",),
    "pool": (_SHARED / "pool.h",),
    "by_rows": (_SHARED / "rows.h",),
}
LANES = 16  # of a subgroup


@functools.cache
def source(name: str) -> str:
    files = (_OWN / "dialect.h", _SHARED / "arguments.h", _SHARED / "numbers.h", *_FILES[name])
    return "".join(f'#line 1 "{file.name}"\n{file.read_text("utf-8")}' for file in files)


def options(kernel: Kernel) -> str:
    return kernel.options or f"-DkGroupSize={kernel.group_size}"


class Tile(NamedTuple):
    """What one team computes: so many rows, by so many blocks of `width` columns."""

    rows: int
    blocks: int
    width: int
    has_lanes: bool  # The team is a subgroup, with a lane for each column of a block. Else it is a work-item.
    teams: int  # in a work-group

    def _options(self, type_name: str, half_products: bool) -> str:
        lanes, width = (self.width, 1) if self.has_lanes else (1, self.width)
        numbers = {"ROWS": self.rows, "BLOCKS": self.blocks, "LANES": lanes, "WIDTH": width}
        defined = " ".join(f"-D{name}={number}" for name, number in numbers.items())
        return f"{defined} -DTYPE_{type_name} -DHALF_PRODUCTS={half_products:d}"

    def product(self, type_name: str, half_products: bool) -> Kernel:
        columns, size = self.blocks * self.width, self.teams * (self.width if self.has_lanes else 1)
        detail = (
            f"{'subgroups' if self.has_lanes else 'plain'} {self.rows}x{columns}{' half' * half_products}"
        )
        tile = self.teams * self.rows, columns
        return Kernel("product", size, tile, True, self._options(type_name, half_products), detail)

    def depthwise(self, type_name: str) -> Kernel:
        tile = self.teams // self.blocks, self.blocks * self.width
        return Kernel("depthwise", self.teams, tile, True, self._options(type_name, False))

    def dot_products(self, type_name: str) -> Kernel:
        tile = self.rows, self.teams * self.blocks
        return Kernel("dot_products", self.teams, tile, True, self._options(type_name, False))
