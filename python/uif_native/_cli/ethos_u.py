"""The options and the report of `uif-native export` for Arm's Ethos-U NPUs."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._feeds.images import DEFAULTS, options_from
from .._feeds.media import Media
from .._zoo import entry_of
from .._zoo.catalogue import find
from . import optimizing
from .progress import progress
from .run import number

if TYPE_CHECKING:
    from .._ethos_u.compiling import Result
    from .._graph.ports import Port
    from .._spec.types import Shape

_SIZES = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
TARGETS = [f"ethos-{family}-{size}" for family, sizes in _SIZES.items() for size in sizes]
_FOR_VELA = ("config", "system_config", "memory_mode", "optimise", "arena_cache_size")
OPTIONS = ("before_vela", "float_io", "no_rewrite", "max_error", *_FOR_VELA)
_MEMORIES = {
    "sram": "SRAM",
    "dram": "DRAM",
    "on_chip_flash": "on-chip flash",
    "off_chip_flash": "off-chip flash",
}
_LARGE_ERROR = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for Ethos-U").add_argument
    add("--before-vela", type=Path, metavar="FILE.tflite", help="also save the file that Vela is given")
    add("--float-io", action="store_true", help="keep float inputs and outputs, which the CPU then converts")
    add("--no-rewrite", action="store_true", help="leave on the CPU whatever Vela does not take as it is")
    add("--max-error", type=number(float), metavar="E", help="fail if LiteRT finds a greater relative error")
    add("--config", type=Path, metavar="FILE.ini", help="Vela's description of the system (default: Arm's)")
    add("--system-config", metavar="NAME", help="one of that file's, such as Ethos_U55_Deep_Embedded")
    add("--memory-mode", metavar="NAME", help="one of that file's, such as Sram_Only or Shared_Sram")
    add(
        "--optimise",
        "--optimize",
        type=str.title,
        choices=["Performance", "Size"],
        help="for the fewest cycles, which is the default, or for the least SRAM",
    )
    add("--arena-cache-size", type=number(int), metavar="BYTES", help="the SRAM that Vela should keep within")


def compiled(args: argparse.Namespace, shapes: Callable[[Sequence[Port]], Mapping[str, Shape]]) -> Result:
    from .._ethos_u.compiling import Choices, compile_model
    from .._ethos_u.sources import Request
    from .._ethos_u.vela import Settings

    images = options_from({name: getattr(args, name) for name in DEFAULTS})
    media = Media(images, entry_of(args.model) if args.like is None else find(args.like))
    return compile_model(
        Request(args.model, args.data, media, args.samples, shapes, args.keep_layout, progress),
        Settings(args.target, *(getattr(args, name) for name in _FOR_VELA)),
        Choices(args.float_io, not args.no_rewrite, args.max_error),
    )


def _percent(share: float) -> str:
    """Only the whole is called 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def _placement(report: Mapping[str, Any]) -> Iterator[str]:
    left, work = report["cpu_operators"], report["npu_share_of_multiply_adds"]
    counts = f"{report['npu_operators']} of {report['npu_operators'] + len(left)} operators"
    products = "" if work is None else f", with {_percent(work)} of the multiply-adds"
    yield f"On the NPU: {counts} ({_percent(report['npu_share'])}){products}."
    if left:
        yield "Left on the CPU:"
        yield from (f"  {x['operator']} {x['name']!r}: {x['reason']}" for x in left)


def _rewrites(rewritten: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if floats := Counter(x["operator"] for x in rewritten if x["dtype"] == "float32"):
        yield f"Rewritten in integers: {', '.join(f'{count} {name}' for name, count in floats.items())}."
    others = Counter((x["operator"], ", ".join(x["into"])) for x in rewritten if x["dtype"] != "float32")
    yield from (
        f"Rewritten for the NPU: {count} {name}, as {parts}." for (name, parts), count in others.items()
    )


def _estimates(report: Mapping[str, Any], limit: int | None) -> Iterator[str]:
    system = f"{report['target']} ({report['system_config']}, {report['memory_mode']})"
    yield f"Vela {report['vela']} estimates, for {system}:"
    time = f"{report['seconds'] * 1e3:.3g} ms at {report['clock_hz'] / 1e6:g} MHz"
    yield f"  cycles: {report['cycles']:,}, or {time}" + ", without the CPU's work" * bool(
        report["cpu_operators"]
    )
    used = [f"{size / 1024:,.1f} KiB of {_MEMORIES[name]}" for name, size in report["memory"].items() if size]
    yield f"  memory: {', '.join(used)}"
    if limit and report["memory"]["sram"] > limit:
        yield f"That is more SRAM than --arena-cache-size {limit}, which Vela could not keep within."


def _check(check: Mapping[str, Any] | None) -> Iterator[str]:
    if check is None:
        yield "The values were not checked, because the model itself could not be run here."
        return
    yield "LiteRT ran the file that Vela was given, and it was compared with the model."
    yield from optimizing.errors({**check, "samples": None if check["held_out"] is None else check})
    if check["error"] > _LARGE_ERROR:
        yield "That error is large: test the model's accuracy, and try more typical --data or --no-rewrite."


def lines(report: Mapping[str, Any], args: argparse.Namespace) -> Iterator[str]:
    yield from _placement(report)
    if not args.data and not args.float_io and any("Float32" in x["reason"] for x in report["cpu_operators"]):
        yield "Some of those are in floats: with --data, they can be measured and turned into integers."
    yield from _rewrites(report["rewritten"])
    yield from _estimates(report, args.arena_cache_size)
    yield from _check(report["check"])
    if report["before_vela"]:
        yield f"Saved {report['before_vela']}, the file that Vela was given."
