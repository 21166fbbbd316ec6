"""Convolutions in float32."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import uif_native as uif

from .. import peers
from ..job import OURS, Result, Settings
from ..problems import ConvolutionProblem
from ..race import Contestant, channels_first, channels_last, race
from ..workloads import Convolution


def make_layer(problem: ConvolutionProblem, *, last: bool = True, **options: Any) -> Any:
    shape = problem.shape
    axes = "DHW"[-shape.rank :]
    options = {"weight": problem.weight, "layout": f"N{axes}C" if last else f"NC{axes}", **options}
    return getattr(uif, f"Conv{shape.rank}d")(
        bias=problem.bias,
        stride=shape.stride,
        padding=shape.padding,
        groups=shape.groups,
        activation="relu",
        **options,
    )


def prepare(
    problem: ConvolutionProblem, *, last: bool = True, algorithm: str = "auto"
) -> tuple[Contestant, str]:
    """Our layer as a contestant, and the algorithm that it plans to use."""
    layer = make_layer(problem, last=last, algorithm=algorithm)
    x = problem.x if last else channels_first(problem.x)
    name = OURS if algorithm == "auto" else f"{OURS} {algorithm}"
    call = partial(layer, x, out=problem.output(last=last))
    return Contestant(name, call, np.asarray if last else channels_last), str(layer.plan(x.shape).algorithm)


def _prepared(text: str, settings: Settings, *, last: bool) -> Result:
    problem = ConvolutionProblem.of(Convolution.parse(text))
    ours, algorithm = prepare(problem, last=last)
    contestants = [ours]
    for forced in settings.algorithms:
        try:
            contestants.append(prepare(problem, last=last, algorithm=forced)[0])
        except ValueError as refusal:
            print(f"{forced}: {refusal}")
    for peer in peers.among(["torch", "onnxruntime", "openvino", "ncnn"], settings):
        contestants += peer.convolution(problem, settings.threads, any_layout=last)
    seconds = race(contestants, problem.reference(), settings)
    return Result(seconds=seconds, flops=problem.shape.flops, algorithm=algorithm)


def prepared_channels_last(text: str, settings: Settings) -> Result:
    """Everyone reads and writes the layout that it likes best."""
    return _prepared(text, settings, last=True)


def prepared_channels_first(text: str, settings: Settings) -> Result:
    """Everyone reads and writes channels first, and pays for its own conversions."""
    return _prepared(text, settings, last=False)


def one_off(text: str, settings: Settings) -> Result:
    """The same call of both functions: channels first, a bias, nothing prepared and no activation."""
    shape = Convolution.parse(text)
    problem = ConvolutionProblem.of(shape)
    operands = (channels_first(problem.x), problem.weight, problem.bias)
    call = partial(
        getattr(uif, f"conv{shape.rank}d"), *operands, shape.stride, shape.padding, 1, shape.groups
    )
    contestants = [Contestant(OURS, call, channels_last)]
    for peer in peers.among(["torch"], settings):
        contestants.append(Contestant("torch", peer.eager(problem, last=False), channels_last))
    seconds = race(contestants, problem.reference(relu=False), settings)
    return Result(seconds=seconds, flops=shape.flops)


def scaling(text: str, settings: Settings) -> Result:
    """The time for an output pixel at ten times the area or batch, over that of the shape itself."""
    base = Convolution.parse(text)
    shapes = {
        OURS: base,
        "tenfold area": base.with_tenfold_area(),
        "tenfold batch": base._replace(batch=10 * base.batch),
    }
    contestants = []
    for name, shape in shapes.items():
        problem = ConvolutionProblem.of(shape)
        contestant = replace(prepare(problem)[0], name=name)
        problem.reference().check(contestant, contestant.call())
        contestants.append(contestant)
    seconds = race(contestants, None, replace(settings, rounds=min(settings.rounds, 5)))
    per_pixel = {name: seconds[name] / shape.pixels for name, shape in shapes.items()}
    growth = {name: value / per_pixel[OURS] for name, value in per_pixel.items() if name != OURS}
    return Result(seconds=seconds, quantities=growth, flops=base.flops)
