"""One version of one model, loaded, and the protocol's descriptions of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._backends import select
from .._formats.files import format_of
from .._graph.model import Model
from .._graph.ports import Port
from .._graph.rows import prove_independence
from .._loading import read_network, thread_count
from .._spec.types import Array
from .._zoo import resolved
from .batching import Batcher
from .metrics import Metrics
from .runner import Runner
from .settings import Settings
from .signature import Signature, open_shape
from .tensors import DATATYPES

_PLATFORMS = {"onnx": "onnx_onnxv1", "tflite": "tensorflow_lite", "tensorflow": "tensorflow_savedmodel"}


def configured_type(datatype: str) -> str:
    return f"TYPE_{datatype.replace('BYTES', 'STRING')}"


class Served:
    def __init__(self, name: str, version: int, source: str, settings: Settings, metrics: Metrics) -> None:
        self.name, self.version, self._settings = name, str(version), settings
        path = resolved(source)
        network, self._platform = read_network(path), _PLATFORMS[format_of(path)]
        self.signature = Signature(network.inputs, network.outputs, settings)
        independence = prove_independence(network.graph)  # First, since making the model lowers the graph.
        if settings.max_batch == 1:
            independence = independence._replace(obstacle="--max-batch is 1")
        threads, backend = thread_count(settings.threads), select(settings.device)
        model = Model(network, precision=settings.precision, threads=threads, backend=backend)
        self.batcher = Batcher(name, model, independence)
        self.metrics = metrics.models[name, self.version]
        self.runner = Runner(model, self.batcher, settings, self.metrics)

    async def infer(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        feeds, wanted = self.signature.in_order(inputs), self.signature.wanted(tuple(outputs))
        results = self.runner.run_if_quick(feeds, wanted) or await self.runner.run(feeds, wanted)
        return self.signature.named(wanted, results)

    def metadata(self, versions: Sequence[str]) -> dict[str, Any]:
        def described(ports: Sequence[Port]) -> list[dict[str, Any]]:
            return [{"name": x.name, "datatype": DATATYPES[x.dtype], "shape": open_shape(x)} for x in ports]

        ports = {"inputs": described(self.signature.inputs), "outputs": described(self.signature.outputs)}
        return {"name": self.name, "versions": list(versions), "platform": self._platform, **ports}

    def config(self) -> dict[str, Any]:
        """In Triton's terms, in which a model that is batched leaves its first axis out."""
        is_batched = not self.batcher.obstacle and set(self.batcher.axes) == {0}

        def described(port: Port) -> dict[str, Any]:
            data_type = configured_type(DATATYPES[port.dtype])
            return {"name": port.name, "data_type": data_type, "dims": open_shape(port)[is_batched:]}

        return {
            "name": self.name,
            "platform": self._platform,
            "backend": "uif_native",
            "version_policy": {"all": {}},
            "max_batch_size": self._settings.max_batch if is_batched else 0,
            "input": list(map(described, self.signature.inputs)),
            "output": list(map(described, self.signature.outputs)),
            **({} if self.batcher.obstacle else {"dynamic_batching": {}}),
        }
