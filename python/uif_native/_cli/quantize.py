"""`uif-native quantize`: writes a model in fewer bits."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial

from . import optimizing
from .run import number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    optimizing.add_arguments(parser, needs_data=False)
    add = parser.add_argument
    add(
        "--mode",
        metavar="MODE",
        help="static (int8, the default with data) or dynamic (int8, the default without);"
        " or the weights alone: weights (int8), float16 or bfloat16",
    )
    add(
        "--max-error",
        type=number(float),
        metavar="E",
        help="keep the most sensitive layers in float until the outputs' relative error is at most this",
    )
    add("--symmetric", action="store_true", help="int8 activations around zero, instead of uint8")
    add(
        "--all-layers",
        action="store_true",
        help="also quantize the layers that are slower so on this machine",
    )
    add(
        "--target",
        default="cpu",
        help="cpu, the default; tflite, which rounds every result too;"
        " or vitis, with the power-of-two scales that AMD's Vitis AI takes",
    )


def _describe(report: optimizing.Report) -> Iterator[str]:
    done, kept = len(report["quantized"]), report["kept_in_float"]
    yield f"Quantized {done} of {done + len(kept)} layers, in the {report['mode']} mode."
    yield from optimizing.listed("These stay in float:", kept)
    if operators := report.get("float_operators"):
        counts = ", ".join(f"{count} {name}" for name, count in operators.items())
        yield f"These operators compute in float, so expect them to run on the CPU: {counts}."
    if kept and not done:
        yield "So nothing is gained. Try another --mode, or --all-layers for a smaller file."


def main(args: argparse.Namespace) -> int:
    from ..optimize import quantize  # Imported here, so that --help works without the extra.

    options = {
        name: getattr(args, name) for name in ("mode", "max_error", "symmetric", "all_layers", "target")
    }
    return optimizing.run_tool(args, partial(quantize, **options), _describe)
