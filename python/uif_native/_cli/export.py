"""`uif-native export`: writes a model in another runtime's format."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import ethos_u, optimizing
from .outputs import check_destination, write_file
from .progress import progress

if TYPE_CHECKING:
    from .._formats.tflite.export import Exported
    from .._graph.ports import Port
    from .._spec.types import Shape

_LAYERS = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="any that `run` takes; it is written in int8 if quantized, or with --data",
    )
    add(
        "--target",
        required=True,
        type=str.lower,
        choices=["tflite", *ethos_u.TARGETS],
        metavar="TARGET",
        help=f"tflite, or the NPU to compile for: {', '.join(ethos_u.TARGETS)}",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="OUT.tflite",
        help="default: the model's name, with _vela for an NPU, in this folder",
    )
    add(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]1x3x224x224",
        help="an input's sizes, in the model's own order; needed where more than the batch may vary",
    )
    add(
        "--keep-layout", action="store_true", help="take and give images as the model does, not channels-last"
    )
    add("--json", action="store_true", help="print JSON")
    optimizing.add_data_arguments(parser, needs_data=False)
    ethos_u.add_arguments(parser)


def _shapes(arguments: Sequence[str], ports: Sequence[Port]) -> dict[str, Shape]:
    names, shapes = [port.name for port in ports], {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        name = name or (names[0] if len(names) == 1 else "")
        parts = re.split(r"\s*[x,\u00d7]\s*", sizes.lower().strip(" []()"))
        if name not in names or not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
            raise ValueError(
                f"--shape {argument!r} must be one of the inputs {names}, =, and sizes such as 1x3x224x224"
            )
        shapes[name] = tuple(map(int, parts))
    return shapes


def _ports(exported: Exported, indices: Sequence[int]) -> list[dict[str, Any]]:
    return [
        {
            "name": tensor.name,
            "dtype": tensor.type,
            "shape": [None if size < 0 else size for size in tensor.signature],
            "channels_moved_last": index in exported.reordered,
            "scale": scale,
            "zero_point": zero_point,
        }
        for index in indices
        for tensor in [exported.subgraph.tensors[index]]
        for scale, zero_point in [tensor.scale_and_zero_point or (None, None)]
    ]


def _lines(report: Mapping[str, Any], args: argparse.Namespace) -> Iterator[str]:
    layers = " and ".join(f"{count} in {name}" for name, count in report["layers"].items()) or "none"
    operators = sum(report["operators"].values())
    size = f"{report['bytes'] / 1e6:.3g} MB"
    yield f"Saved {report['output']}: {size}, {operators} operators; layers: {layers}."
    for side in ("input", "output"):
        for port in report[f"{side}s"]:
            notes = [f"{port['dtype']}{port['shape']}"]
            notes += ["with its channels moved last"] * port["channels_moved_last"]
            notes += [f"scale {port['scale']:.6g}, zero point {port['zero_point']}"] if port["scale"] else []
            yield f"  {side} {port['name']}: {', '.join(notes)}"
    if count := report["layers_rounded_again"]:
        yield f"The weights of {count} layers were rounded again, since TFLite allows them no zero point."
    if count := report["quantized_layers_in_float"]:
        yield f"{count} quantized layers are in float32, since TFLite's int8 needs their results rounded too."
        yield "For those too, export the float model with --data."
    if args.target != "tflite":
        yield from ethos_u.lines(report, args)
    elif report["quantization"]:
        yield from optimizing.errors(report["quantization"])


def _quantized(args: argparse.Namespace) -> tuple[Any, Any]:
    from ..optimize import quantize

    return optimizing.applied(partial(quantize, target=args.target), args)


def _for_tflite(args: argparse.Namespace) -> tuple[Exported, Any]:
    # Imported here, so that --help works without the extra.
    from .._formats.tflite.export import write
    from .._loading import read_network

    progress(f"Reading {args.model}")
    network, quantization = read_network(args.model), None
    shapes = _shapes(args.shape, network.inputs)
    if args.data:
        quantized, quantization = _quantized(args)
        network = read_network(quantized)
    progress("Writing the file")
    return write(network, shapes, args.keep_layout), quantization


def _output(args: argparse.Namespace) -> Path:
    """Once it is known that all the files can be written."""
    if args.target == "tflite" and (given := [x for x in ethos_u.OPTIONS if getattr(args, x)]):
        option = f"--{given[0].replace('_', '-')}"
        raise ValueError(f"{option} is for Ethos-U: leave it out, or give a --target such as ethos-u55-128")
    stem = Path(args.model.rpartition(":")[2]).resolve().stem
    output: Path = args.output or Path(f"{stem}{'_vela' * (args.target != 'tflite')}.tflite")
    for option, path in (("--output", output), ("--before-vela", args.before_vela)):
        if path and path.suffix.lower() != ".tflite":
            raise ValueError(f"{option} {str(path)!r} must end in .tflite")
        if path:
            check_destination(path, [Path(args.model), args.data, args.config])
    if args.before_vela and args.before_vela.resolve() == output.resolve():
        raise ValueError(f"--before-vela {str(args.before_vela)!r} is also the output: choose another name")
    return output


def main(args: argparse.Namespace) -> int:
    output, for_npu = _output(args), {}
    try:
        if args.target == "tflite":
            exported, quantization = _for_tflite(args)
            data = exported.data
        else:
            data, exported, quantization, found = ethos_u.compiled(args, partial(_shapes, args.shape))
            for_npu = {"before_vela": args.before_vela and str(args.before_vela), **found}
    finally:
        progress("")
    if args.before_vela:
        write_file(args.before_vela, lambda file: file.write(exported.data))
    write_file(output, lambda file: file.write(data))
    subgraph = exported.subgraph
    report = {
        "model": args.model,
        "target": args.target,
        "output": str(output),
        "bytes": len(data),
        "inputs": _ports(exported, subgraph.inputs),
        "outputs": _ports(exported, subgraph.outputs),
        "operators": Counter(x.name for x in subgraph.operations),
        "layers": Counter(
            subgraph.tensors[x.outputs[0]].type for x in subgraph.operations if x.name in _LAYERS
        ),
        "layers_rounded_again": exported.rounded_again,
        "quantized_layers_in_float": exported.widened,
        "quantization": quantization,
        **for_npu,
    }
    print(json.dumps(report, indent=2) if args.json else "\n".join(_lines(report, args)))
    return 0
