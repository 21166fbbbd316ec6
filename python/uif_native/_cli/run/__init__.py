"""`uif-native run`: runs a model on arrays, images or values."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uif_native as uif

from ..._feeds.images import DEFAULTS, LONGEST_SIDE
from ..._spec.precision import resolve_for_model
from ..options import add_device_and_precision
from ..outputs import write_file

if TYPE_CHECKING:
    from ..._graph.model import Model
    from ..._spec.types import Array
    from .feeds import Run
    from .labels import Labels


def number(kind: Callable[[str], Any], low: float = 0, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (low < value <= high and math.isfinite(value)):
            bounds = (f" above {low:g}" if low > -math.inf else "") + (
                f", up to {high:g}" if high < math.inf else ""
            )
            raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number{bounds}")
        return value

    return parse


def _numbers(parse: Callable[[str], Any], separator: str) -> Callable[[str], list[Any]]:
    return lambda text: [parse(part) for part in text.lower().split(separator)]


def _take_inputs_after_options(parser: argparse.ArgumentParser) -> None:
    """argparse refuses `MODEL --top 3 INPUT`, and its intermixed parsing does not reach subcommands."""
    parse = parser.parse_known_args

    def parse_known_args(*arguments: Any) -> tuple[argparse.Namespace, list[str]]:
        args, rest = parse(*arguments)
        # Whatever has a space is a text or a file's name, as argparse too takes it.
        flags = [word for word in rest if word.startswith("-") and " " not in word]
        args.inputs = [*args.inputs, *(word for word in rest if word not in flags)]
        return args, flags

    vars(parser)["parse_known_args"] = parse_known_args


def add_model_arguments(parser: argparse.ArgumentParser, **model_options: Any) -> None:
    """A model, and all that decides what it is fed and how it runs."""
    _take_inputs_after_options(parser)
    whole = number(int)
    add = parser.add_argument
    parser.set_defaults(default_of=parser.get_default)
    add("model", metavar="MODEL", type=Path, **model_options)
    add(
        "inputs",
        metavar="INPUT",
        nargs="*",
        default=[],
        help="a .npy, .npz or .json file, or an image. A model with one input runs on each in turn; one with"
        " several takes them in order, or as NAME=FILE or NAME=VALUE. Without files, the data is random."
        " A model of the zoo takes pictures, sentences or recordings",
    )
    add(
        "--like",
        metavar="zoo:NAME",
        help="treat inputs and outputs as that model does, for a file made from it",
    )
    add("--length", type=whole, default=128, metavar="N", help="of random sequences (default: 128)")
    add_device_and_precision(parser)
    add("--threads", type=whole, metavar="N", help="default: one for each usable core")
    add_image_arguments(parser)


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "images", "pixel = (value / divisor - mean) / std; the defaults are ImageNet's"
    ).add_argument
    add(
        "--size",
        type=_numbers(number(int, high=LONGEST_SIDE), "x"),
        metavar="HxW",
        help="default: the model's, else 224",
    )
    add(
        "--crop",
        type=number(float, high=1),
        default=DEFAULTS["crop"],
        metavar="F",
        help="central part kept (default: 0.875)",
    )
    add("--stretch", action="store_true", help="resize the whole image to the size, and crop nothing")
    add(
        "--levels",
        type=_numbers(number(float, -math.inf), ","),
        metavar="BLACK,WHITE",
        help="of an image with 16 or 32 bits a pixel; by default, found from its values",
    )
    add("--divisor", type=number(float), default=DEFAULTS["divisor"], metavar="D", help="default: 255")
    add(
        "--mean",
        type=_numbers(number(float, -math.inf), ","),
        metavar="R,G,B",
        help="default: 0.485,0.456,0.406",
    )
    add("--std", type=_numbers(number(float), ","), metavar="R,G,B", help="default: 0.229,0.224,0.225")
    add("--bgr", action="store_true", help="reverse the channels, as the last step")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, help="a file, zoo:NAME or hf:OWNER/REPO/FILE")
    whole = number(int)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="save the outputs: one as .npy, any number as .npz. From the zoo, also a transcript as .txt,"
        " and a picture with its boxes as .png or .jpg, or in a folder",
    )
    add("--top", type=whole, default=5, metavar="K", help="how many classes to show (default: 5)")
    add("--labels", type=Path, metavar="FILE", help="class names: one a line, numbered or not, or JSON")
    add(
        "--threshold",
        type=number(float, high=1),
        metavar="P",
        help="how sure the zoo's detector must be of an object (default: 0.9)",
    )
    add("--profile", action="store_true", help="show each layer's time, algorithm and GFLOP/s")
    add("--trace", type=Path, metavar="FILE", help="save the profile as a Chrome trace; implies --profile")
    add("--repeats", type=whole, default=10, metavar="N", help="runs to profile (default: 10)")
    add("--json", action="store_true", help="print JSON")


def run_once(model: Model, run: Run) -> dict[str, Array]:
    try:
        return model.run(run.feed)
    except ValueError as error:
        if not run.made_up:
            raise
        hint = f"the data for {run.made_up} was made up: give NAME=FILE or NAME=VALUE, or another --length"
        raise ValueError(f"{error}; {hint}") from None


def _outputs_of(model: Model, run: Run) -> dict[str, Array]:
    from .results import as_arrays

    results = run_once(model, run)
    return {key: x for name, result in results.items() for key, x in as_arrays(name, result).items()}


def _labels_for(args: argparse.Namespace) -> Labels | None:
    from ..._zoo.files import checked_file
    from .labels import read_labels
    from .samples import entry_for

    if args.labels:
        return read_labels(args.labels)
    if (entry := entry_for(args)) and "labels" in entry.postprocessing:
        return read_labels(checked_file(entry, entry.postprocessing["labels"]))
    return None


def main(args: argparse.Namespace) -> int:
    # Imported here, so that --help works without the extra.
    from . import feeds, profile, results
    from .answers import Answers, format_answer
    from .samples import read_samples

    precision = resolve_for_model(args.precision)
    if args.threads:
        uif.set_num_threads(args.threads)
    samples, labels = read_samples(args), _labels_for(args)
    answers = samples and Answers(samples, labels, args)
    model = uif.load(args.model, device=args.device, precision=precision)
    runs = [samples.first] if samples else feeds.read_runs(model.inputs, args)
    if answers:
        described = answers.compute(model)
    else:
        read = [args.model, args.labels, *(path for run in runs for path in run.files)]
        results.check_destinations(args.output, args.trace, model.outputs, read)
        outputs = [_outputs_of(model, run) for run in runs]
        described = [
            {
                "inputs": run.descriptions,
                "outputs": results.summarize(arrays, args.top, labels, model.outputs),
            }
            for run, arrays in zip(runs, outputs, strict=True)
        ]
    report: dict[str, Any] = {
        "model": str(args.model),
        "device": model._device,
        "variant": uif.variant(),
        "threads": uif.get_num_threads(),
        "precision": precision,
        "runs": described,
    }
    if args.profile or args.trace:
        feed = tuple(runs[0].feed[port.name] for port in model.inputs)
        report["profile"] = profile.rows(model._profile(feed, args.repeats))
    saved = answers.save() if answers else [args.output]
    if args.output and not answers:
        results.save_outputs(args.output, outputs)
    if args.trace:
        trace = json.dumps(profile.chrome_trace(report["profile"])).encode()
        write_file(args.trace, lambda file: file.write(trace))
    if args.json:
        print(json.dumps(report, indent=2))
        return 0
    print("\n\n".join(map(format_answer if answers else results.format_run, described)))
    if "profile" in report:
        print(f"\n{profile.table(report['profile'])}")
        settings = f"variant {report['variant']}; threads: {report['threads']}"
        where = "" if report["device"] == "cpu" else f" on {report['device']}, waiting for each step"
        print(f"Medians of {args.repeats} runs{where}; {settings}.")
    for path in filter(None, (*saved, args.trace)):
        print(f"Saved {path}")
    return 0
