"""What both tools start from and end with: the original, and a measured ONNX model."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from .._formats.onnx.writer import write
from .._graph.builder import Builder
from .._graph.graph import Node, Value
from .._graph.model import Model
from .._graph.ports import Network
from .._graph.simplify import simplify
from .._loading import load, read_network
from .._runtime import get_num_threads, variant
from .._turns import rounds_within, take_turn
from .agreement import Reference
from .editing import Operands, edited, name_uniquely
from .running import loaded
from .samples import Progress, Samples

_RACE_SECONDS = 0.2


def _written(network: Network) -> bytes:
    """Equal constants are stored once, as they were before each layer got its own copy."""
    known: dict[object, Value] = {}

    def share(add: Builder, node: Node, operands: Operands) -> None:
        for place, x in enumerate(operands):
            if x and x.constant is not None:
                digest = hashlib.sha256(x.constant.ravel().view(np.uint8).data).digest()
                operands[place] = known.setdefault((x.dtype, x.narrow, x.shape, digest), x)

    return write(edited(network, share), network.opset)


class Study:
    def __init__(self, source: Any, progress: Progress) -> None:
        progress("Reading the model")
        self.progress = progress
        self.network = read_network(source)._replace(variants=None)
        simplify(self.network.graph)
        name_uniquely(self.network.graph)
        self._bytes = len(_written(self.network))  # What cannot be written is refused before any work.
        self.original: Model = loaded(self.network)

    def reference(self, samples: Samples) -> Reference:
        """A sole sample has to serve for measuring too."""
        self.progress("Running the original")
        return Reference(self.original, samples.held_out or samples.calibration)

    def conclude(
        self,
        network: Network,
        samples: Samples | None,
        reference: Reference | None,
        finished: Callable[[bytes], bytes] = bytes,
    ) -> tuple[Any, dict[str, Any]]:
        """The ONNX model, and the measurements of that very file."""
        self.progress("Measuring the result")
        data = finished(_written(network))
        model = load(data)
        outputs = reference.compare(model) if reference else []
        agreements = (x["top1_agreement"] for x in outputs if x["top1_agreement"] is not None)
        seconds = self._race(model, reference) if reference else None
        result = onnx.load_from_string(data)
        onnx.helper.set_model_props(result, dict(network.metadata))
        return result, {
            "samples": samples
            and {"calibration": len(samples.calibration), "held_out": len(samples.held_out)},
            "error": max((x["error"] for x in outputs), default=None),
            "top1_agreement": next(agreements, None),
            "outputs": outputs,
            "bytes": {"before": self._bytes, "after": len(data)},
            "seconds": seconds,
            "speed_up": seconds and seconds["before"] / seconds["after"],
            "variant": variant(),
            "threads": get_num_threads(),
        }

    def _race(self, model: Model, reference: Reference) -> dict[str, float]:
        best, sample = {"before": math.inf, "after": math.inf}, reference.samples[0]
        for _ in rounds_within(_RACE_SECONDS):
            for name, each in (("before", self.original), ("after", model)):
                best[name] = take_turn(partial(each._run, sample.feed), best[name], get_num_threads())
        return best
