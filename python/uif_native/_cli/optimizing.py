"""What `quantize`, `prune` and `export --data` share."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._feeds.images import DEFAULTS
from .outputs import check_destination, write_file
from .progress import progress
from .run import add_image_arguments, number

Report = Mapping[str, Any]
_MOST_LISTED = 12


def add_arguments(parser: argparse.ArgumentParser, *, needs_data: bool) -> None:
    parser.add_argument("model", metavar="MODEL", help="any model that `run` takes")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_data_arguments(parser, needs_data=needs_data)


def add_data_arguments(parser: argparse.ArgumentParser, *, needs_data: bool) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=needs_data,
        help="unlabelled samples: an .npy or .npz file, or a folder of those or of images",
    )
    add(
        "--samples",
        type=number(int),
        default=512,
        metavar="N",
        help="the most that are drawn from the data, of which a fifth are held out (default: 512)",
    )
    add("--like", metavar="zoo:NAME", help="prepare the data as that model does, for a file made from it")
    add_image_arguments(parser)


def applied(tool: Callable[..., tuple[Any, Report]], args: argparse.Namespace) -> tuple[Any, Report]:
    images = {name: getattr(args, name) for name in DEFAULTS}
    return tool(args.model, args.data, samples=args.samples, images=images, like=args.like, progress=progress)


def errors(report: Report) -> Iterator[str]:
    samples = report["samples"]
    if not report["outputs"]:
        yield "The model refused made-up data, so its error and speed are unknown: give --data."
    elif samples is None:
        yield "Measured on made-up data, which says little about the error: give --data."
    elif samples["held_out"]:
        yield f"Measured on {samples['held_out']} held-out sample{'s' * (samples['held_out'] > 1)}."
    else:
        yield "Measured on the only sample, which was not held out: give more."
    for output in report["outputs"]:
        agreement = output["top1_agreement"]
        top = "" if agreement is None else f", top-1 agreement {agreement:.1%}"
        yield f"  {output['name']}: error {output['error']:.3g}{top}"


def _gains(report: Report) -> Iterator[str]:
    size, seconds = report["bytes"], report["seconds"]
    yield f"  size: {size['before'] / 1e6:.3g} MB -> {size['after'] / 1e6:.3g} MB"
    if seconds:
        times = f"{seconds['before'] * 1e3:.3g} ms -> {seconds['after'] * 1e3:.3g} ms"
        machine = f"variant {report['variant']}; threads: {report['threads']}"
        yield f"  time: {times}, {report['speed_up']:.2f} times as fast ({machine})"


def listed(heading: str, layers: Sequence[Mapping[str, str]]) -> Iterator[str]:
    """Layers with their reasons."""
    if layers:
        yield heading
    yield from (f"  {x['layer']}: {x['reason']}" for x in layers[:_MOST_LISTED])
    if len(layers) > _MOST_LISTED:
        yield f"  and {len(layers) - _MOST_LISTED} more, which --json lists"


def run_tool(
    args: argparse.Namespace,
    tool: Callable[..., tuple[Any, Report]],
    describe: Callable[[Report], Iterator[str]],
) -> int:
    check_destination(args.output, [Path(args.model), args.data])
    if args.output.suffix.lower() != ".onnx":  # So it is none of the data's files, nor a file of weights.
        raise ValueError(f"the output is an ONNX model, so {str(args.output)!r} must end in .onnx")
    try:
        model, report = applied(tool, args)
        write_file(args.output, lambda file: file.write(model.SerializeToString()))
    finally:
        progress("")
    if args.json:
        print(json.dumps({"model": args.model, "output": str(args.output), **report}, indent=2))
    else:
        print(*describe(report), *errors(report), *_gains(report), f"Saved {args.output}", sep="\n")
    return 0
