"""Translates a TFLite model into the graph."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..._graph.builder import Builder
from ..._graph.graph import Graph, Value
from ..._graph.operators.casts import from_port, to_port
from ..._graph.ports import Network, Port, check_fillable, port_for, value_for
from ..._spec.types import Array, Shape
from ..files import DEFAULT_SIGNATURE
from . import operators as operators  # Importing them fills the table.
from .parsing import Source, read_file
from .schema import File, Tensor
from .scope import Scope, Shared
from .support import check_support
from .variables import initial_states, initial_variables, initializers


class Stateful(NamedTuple):
    """A network whose last inputs are what a run starts from, and whose last outputs are what it leaves."""

    network: Network
    initial: dict[str, Array]


def read(source: Source) -> Network:
    """The default signature, or else the first subgraph, as a function: every run starts afresh."""
    file = read_file(source)
    index = file.signatures[DEFAULT_SIGNATURE].subgraph if DEFAULT_SIGNATURE in file.signatures else 0
    shared, variables = _opened(file, index)
    if variables:
        warnings.warn(
            f"each call will start from the first values of the model's {len(variables)} variables:"
            " use uif_native.tflite.Interpreter to carry them from one call to the next",
            stacklevel=4,
        )
    subgraph = file.subgraphs[index]
    shapes = [subgraph.tensors[x].signature for x in subgraph.inputs]
    first = {name: Value.of(x, name) for name, x in (variables | initial_states(file)).items()}
    return _network(shared, index, shapes, subgraph.outputs, first, ())


def read_stateful(file: File, index: int, shapes: Sequence[Shape], outputs: Sequence[int]) -> Stateful:
    """`shapes` are the inputs', with -1 for each size that may vary. `outputs` may be any tensors."""
    shared, variables = _opened(file, index)
    states = initial_states(file)
    ports = [Port(name, x.dtype, x.shape) for name, x in variables.items()]
    ports += [Port(name, x.dtype, (None, *x.shape[1:])[: x.ndim]) for name, x in states.items()]
    return Stateful(_network(shared, index, shapes, outputs, {}, ports), variables | states)


def check(file: File, index: int) -> None:
    """Raises unless all that the subgraph needs is supported."""
    check_support(file, index, initializers(file))


def _opened(file: File, index: int) -> tuple[Shared, dict[str, Array]]:
    check(file, index)
    shared = Shared(file)
    return shared, initial_variables(shared)


def _names(
    indices: Sequence[int], tensors: Sequence[Tensor], known: Iterable[Mapping[str, int]]
) -> list[str]:
    """A signature's names where there is one, since a tensor's own is as a rule the converter's invention."""
    aliases: dict[int, list[str]] = {}
    for name, index in next(iter(known), {}).items():
        aliases.setdefault(index, []).append(name)
    names: dict[str, None] = {}
    for place, index in enumerate(indices):
        name = aliases[index].pop(0) if aliases.get(index) else tensors[index].name
        while not name or name in names:
            name = f"{name}_{place}"
        names[name] = None
    return list(names)


def _open_sizes(shape: Shape) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in shape)


def _as_declared(port: Port, tensor: Tensor) -> Port:
    return port._replace(
        dtype=tensor.dtype, quantization=tensor.scale_and_zero_point if tensor.is_quantized else None
    )


def input_ports(file: File, index: int, shapes: Sequence[Shape]) -> list[Port]:
    tensors, inputs = file.subgraphs[index][:2]
    names = _names(inputs, tensors, (x.inputs for x in file.signatures.values() if x.subgraph == index))
    return [
        _as_declared(Port(name, tensors[x].dtype, _open_sizes(shape)), tensors[x])
        for name, x, shape in zip(names, inputs, shapes, strict=True)
    ]


def _network(
    shared: Shared,
    index: int,
    shapes: Sequence[Shape],
    wanted: Sequence[int],
    first_values: Mapping[str, Value],
    state_ports: Sequence[Port],
) -> Network:
    subgraph = shared.file.subgraphs[index]
    tensors, signatures = (
        subgraph.tensors,
        [x for x in shared.file.signatures.values() if x.subgraph == index],
    )
    if not wanted and not state_ports:
        raise ValueError("the model has no outputs")
    inputs = input_ports(shared.file, index, shapes)
    fed = tuple(map(check_fillable, (*inputs, *state_ports)))
    add = Builder(Graph(map(value_for, fed)))
    values = [from_port(add, value) for value in add.graph.inputs]
    states = dict(zip((x.name for x in state_ports), values[len(inputs) :], strict=True))
    scope = Scope(add, shared, {**first_values, **states})
    results = scope.call(index, values[: len(inputs)], wanted)

    is_as_declared = list(shapes) == [tensors[x].signature for x in subgraph.inputs]
    outputs = []
    for name, x, value in zip(
        _names(wanted, tensors, (x.outputs for x in signatures)), wanted, results, strict=True
    ):
        declared = _open_sizes(tensors[x].signature) if is_as_declared and tensors[x].shape else None
        outputs.append(_as_declared(port_for(value, name, declared), tensors[x]))
    results = [to_port(add, value, port) for value, port in zip(results, outputs, strict=True)]
    add.graph.finish([*results, *(scope.variables[name] for name in states)])
    return Network(add.graph, fed, (*outputs, *state_ports))
