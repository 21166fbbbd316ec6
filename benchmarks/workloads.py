"""The shapes that the speed targets refer to. They sample the space: tune rules, never these numbers."""

from __future__ import annotations

import math
import re
from typing import NamedTuple


class Product(NamedTuple):
    """(m, k) @ (k, n)."""

    m: int
    k: int
    n: int

    @classmethod
    def parse(cls, text: str) -> Product:
        if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
            raise ValueError(f"{text!r} is not a product's shape; write MxKxN, such as 128x768x3072")
        return cls(*map(int, text.split("x")))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n


class Convolution(NamedTuple):
    """A convolution with the same kernel size and stride on every axis, padded by kernel // 2."""

    batch: int
    channels: int
    size: tuple[int, ...]
    filters: int
    kernel: int
    stride: int
    groups: int

    @classmethod
    def parse(cls, text: str) -> Convolution:
        count = r"[1-9]\d*"
        match = re.fullmatch(
            rf"({count}(?:x{count}){{2,4}}):({count})k({count})(?:s({count}))?(?:g({count}))?", text
        )
        if not match:
            raise ValueError(
                f"{text!r} is not a convolution's shape; write NxCxHxW:FILTERSkKERNEL[sSTRIDE][gGROUPS], "
                "such as 1x64x56x56:128k3s2"
            )
        batch, channels, *size = map(int, match[1].split("x"))
        filters, kernel, stride, groups = (int(number or 1) for number in match.groups()[1:])
        if channels % groups or filters % groups:
            raise ValueError(f"in {text!r}, {groups} groups must divide both {channels} and {filters}")
        return cls(batch, channels, tuple(size), filters, kernel, stride, groups)

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def padding(self) -> int:
        return self.kernel // 2

    @property
    def output_size(self) -> tuple[int, ...]:
        return tuple((n + 2 * self.padding - self.kernel) // self.stride + 1 for n in self.size)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.filters, self.channels // self.groups, *[self.kernel] * self.rank)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.output_size)

    @property
    def flops(self) -> int:
        return 2 * self.pixels * math.prod(self.weight_shape)

    def with_tenfold_area(self) -> Convolution:
        return self._replace(size=tuple(round(n * 10 ** (1 / self.rank)) for n in self.size))


MATMUL = {
    "large": ("512x512x512", "1024x1024x1024", "2048x2048x2048", "1000x1531x777"),
    "small": ("8x8x8", "16x16x16", "32x32x32", "64x64x64", "100x100x100", "200x200x200"),
    "skinny": ("1x2048x1000", "4x768x3072", "16x1024x1024", "4096x64x64", "3136x256x16", "32x20000x32"),
}

LINEAR = ("1x2048x1000", "8x768x3072", "32x1024x1024", "128x768x3072", "197x3072x768")

CONVOLUTION = {
    "dense3x3": (
        "1x64x56x56:64k3",
        "1x128x28x28:128k3",
        "1x256x14x14:256k3",
        "1x512x7x7:512k3",
        "8x128x28x28:128k3",
        "1x32x224x224:32k3",
    ),
    "pointwise": (
        "1x64x56x56:256k1",
        "1x1024x14x14:256k1",
        "1x512x7x7:2048k1",
        "1x16x112x112:96k1",
        "1x144x56x56:24k1",
    ),
    "strided": ("1x3x224x224:64k7s2", "1x3x224x224:32k3s2", "1x128x56x56:128k3s2", "1x512x28x28:1024k1s2"),
    "grouped": (
        "1x32x112x112:32k3g32",
        "1x96x112x112:96k3s2g96",
        "1x384x14x14:384k3g384",
        "1x96x56x56:96k7g96",
        "1x256x28x28:256k3g32",
    ),
    "conv1d": ("1x80x3000:384k3", "1x128x4000:128k7"),
    "conv3d": ("16x16x14x14x14:16k3", "1x64x8x56x56:64k3", "1x1x64x64x64:32k3", "2x32x7x7x7:32k7"),
}
