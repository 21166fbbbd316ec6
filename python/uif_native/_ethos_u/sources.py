"""Makes a quantized TFLite file of any model, and keeps what it takes to compare that with the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._feeds.media import Media
from .._feeds.stream import Sample
from .._formats.files import format_of
from .._formats.tflite.export import Exported, fixed_inputs, write
from .._formats.tflite.export.serializing import serialize
from .._formats.tflite.parsing import read_file
from .._formats.tflite.reader import input_ports
from .._formats.tflite.schema import File, Subgraph
from .._graph.builder import Builder
from .._graph.graph import Node, Value
from .._graph.ports import Port
from .._loading import read_network
from .._optimize import quantization
from .._optimize.editing import Operands, edited
from .._optimize.running import answer, loaded
from .._optimize.samples import Progress, Samples, made_up_sample, read_samples
from .._optimize.spool import Spool
from .._optimize.study import Study
from .._spec.types import Array, Shape
from .._zoo import resolved
from . import litert
from .reporting import has_weights
from .sizing import for_one_sample
from .vela import NPU_OPERATOR


class Request(NamedTuple):
    model: str
    data: Path | None
    media: Media
    most_samples: int
    shapes: Callable[[Sequence[Port]], Mapping[str, Shape]]  # Those that were given for some of these inputs.
    keeps_layout: bool
    progress: Progress


class Source(NamedTuple):
    exported: Exported
    file: File
    samples: Samples | None
    checks: Spool[Sample]  # The held-out samples, or a made-up one.
    answers: Callable[[Iterable[Sample]], Iterator[list[Array]]]  # The model's own.
    quantization: dict[str, Any] | None = None


def _is_quantized(subgraph: Subgraph) -> bool:
    return any(x.is_quantized and x.data is None for x in subgraph.tensors)


def _samples(request: Request, ports: Sequence[Port]) -> tuple[Samples | None, Spool[Sample]]:
    if request.data is None:
        return None, Spool([made_up_sample(ports, request.media)])
    samples = read_samples(request.data, ports, request.media, request.most_samples, request.progress)
    return samples, samples.held_out or samples.calibration


def read_source(request: Request) -> Source:
    path = resolved(request.model)
    return (format_of(path) == "tflite" and _verbatim(request, Path(path))) or _converted(request, path)


def _verbatim(request: Request, path: Path) -> Source | None:
    """Vela knows more of TFLite than our writer does, such as int16, variables and LSTMs."""
    given, data = read_file(path), path.read_bytes()
    if any(x.name == NPU_OPERATOR for subgraph in given.subgraphs for x in subgraph.operations):
        raise ValueError(f"Vela has already compiled {request.model!r}: give the model that it was made from")
    if not _is_quantized(given.subgraphs[0]) or not (file := for_one_sample(given)):
        return None
    main = file.subgraphs[0]
    ports = input_ports(file, 0, [main.tensors[x].shape for x in main.inputs])
    if any(request.shapes(ports).get(port.name, port.shape) != port.shape for port in ports):
        return None

    def answers(samples: Iterable[Sample]) -> Iterator[list[Array]]:
        return litert.answers(data, (sample.feed for sample in samples), litert.REFERENCE)

    exported = Exported(data if file is given else serialize(file), main, frozenset(), 0, 0)
    return Source(exported, file, *_samples(request, ports), answers)


def _without_empty_pads(add: Builder, node: Node, operands: Operands) -> list[Value] | None:
    """The quantizer would round on both sides of one, and the NPU would spend cycles between the two."""
    widths = operands[1] if node.op == "Pad" else None
    is_empty = widths is not None and widths.constant is not None and not np.any(widths.constant)
    return [operands[0]] if is_empty and operands[0] else None


def _converted(request: Request, model: Any) -> Source:
    network = read_network(model)
    ports = fixed_inputs(network, request.shapes(network.inputs))
    network = network._replace(inputs=ports, variants=None)
    exported, report = write(network, keeps_layout=request.keeps_layout), None
    is_float = not _is_quantized(exported.subgraph)
    if is_float and request.data is None:
        raise ValueError(
            f"{request.model!r} computes in floats, and an Ethos-U only in integers:"
            " give --data with some samples, or a statically quantized model"
        )
    samples, checks = _samples(request, ports)
    original = loaded(network)
    if is_float and any(has_weights(x.name) for x in exported.subgraph.operations):
        study = Study(model, request.progress)
        study.network = edited(study.network._replace(inputs=ports), _without_empty_pads)
        quantize = partial(quantization.quantize, mode="static", target="tflite", max_error=None)
        quantized, report = quantize(study, samples, request.media, symmetric=False, all_layers=True)
        exported = write(read_network(quantized), keeps_layout=request.keeps_layout)

    def answers(samples: Iterable[Sample]) -> Iterator[list[Array]]:
        return (answer(original, sample) for sample in samples)

    return Source(exported, read_file(exported.data), samples, checks, answers, quantization=report)
