"""Fits each layer in turn, by least squares, to give the original's results from its own inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ..._feeds.stream import Sample
from ..._graph.graph import Graph, Node, Value
from ..._graph.ports import Network
from ..._spec.types import FLOAT32, Array
from ..editing import Copy, readers_in
from ..moments import Moments, damped, patches, some_rows
from ..products import Product, products_in
from ..running import Trail
from ..samples import Progress
from ..spool import Spool
from .following import WIDEST

_ROWS_A_WEIGHT, _FEWEST_ROWS = 16, 16384
_CHECKED = 5  # One sample in so many decides how far the weights may move.
_DAMPINGS = (10.0, 1.0, 0.1, 1e-2, 1e-3, 1e-4)


def _fit(layer: Product, pairs: Iterable[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """The filters and the bias that best give each pair's result from its input."""
    filters, rng = layer.filters, np.random.default_rng(0)
    weights = filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2)
    groups, width = weights.shape[:2]
    fitted, checked = Moments(width), Moments(width)
    most = max(_ROWS_A_WEIGHT * width, _FEWEST_ROWS) // count + 1
    for number, (x, result) in enumerate(pairs):
        wanted = layer.by_channel(result)
        if len(places := some_rows(wanted.shape[1], most, rng)):
            rows = patches(layer, x, places)
            gaps = wanted[:, places].reshape(groups, -1, len(places)).swapaxes(1, 2) - rows @ weights
            (checked if number % _CHECKED == 1 else fitted).add(np.concatenate([rows, gaps], 2))
    first, second = fitted.finish(), checked.finish()
    if first is None or second is None:
        return filters, layer.bias

    def solved(covariances: Array, damping: float) -> Array:
        return np.linalg.solve(damped(covariances[..., :width], damping), covariances[..., width:])

    best, least = None, 0.0
    for damping in _DAMPINGS:
        change = solved(first[1], damping)
        error = float(np.vdot(change, second[1][..., :width] @ change - 2 * second[1][..., width:]))
        if error >= least:
            break
        best, least = damping, error
    share = checked.count / (checked.count + fitted.count)
    means, covariances = (a + share * (b - a) for a, b in zip(first, second, strict=True))
    change = np.zeros_like(weights) if best is None else solved(covariances, best)
    bias = means[..., width:] - means[..., :width] @ change
    return (weights + change).swapaxes(1, 2).reshape(filters.shape).astype(FLOAT32), bias.ravel()


def _needed_after(graph: Graph) -> Callable[[Node], list[Value]]:
    """Gives the values that exist once a node has run, and that later ones read."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    last = {x: places[node] for node in graph.nodes for x in node.inputs if x and x.producer}
    return lambda node: [
        x for x, end in last.items() if x.producer and places[x.producer] <= places[node] < end
    ]


def _shortcuts(graph: Graph, layers: Mapping[str, Product]) -> dict[str, tuple[str, Value]]:
    """For a layer that ends a residual branch: the sum's name, and the other term, whose error it mends."""
    readers, found = readers_in(graph), {}
    places = {node: place for place, node in enumerate(graph.nodes)}
    for layer in layers.values():
        result = layer.node.outputs[0]
        if len(readers[result]) == 1 and (total := readers[result][0]) and total.op == "Add":
            other = total.operand(total.inputs[0] is result)
            is_ready = other.producer is not None and places[other.producer] < places[layer.node]
            if is_ready and result.shape is not None and result.shape == other.shape:
                found[layer.name] = total.name, other
    return found


def refitted(
    original: Network,
    pruned: Network,
    gone: Callable[[Value], Array | None],
    samples: Spool[Sample],
    progress: Progress,
) -> Network:
    """`gone` gives the channels that a value of the original has lost."""
    layers, copy = products_in(pruned.graph), Copy(pruned.graph.inputs)
    twins = {node.name: node for node in original.graph.nodes}
    shortcuts = _shortcuts(pruned.graph, layers)
    old, new = Trail(original, samples), Trail(pruned._replace(graph=copy.add.graph), samples)
    needed_of_old, needed_of_new = _needed_after(original.graph), _needed_after(pruned.graph)

    def refit(layer: Product) -> tuple[Array, Array]:
        name, shortcut = shortcuts.get(layer.name, (layer.name, None))
        target, later = twins[name].outputs[0], needed_of_new(layer.node)
        lost, read = gone(target), [copy[x] for x in (layer.x, shortcut) if x]
        inputs = new.advance(read, [copy[x] for x in later if x.producer is not layer.node])
        targets = (
            y if lost is None else y.compress(~lost, layer.axis)
            for (y,) in old.advance([target], needed_of_old(twins[name]))
        )
        pairs = ((x, y - sum(term)) for (x, *term), y in zip(inputs, targets, strict=True))
        return _fit(layer, pairs, len(samples))

    is_changed = False
    for node in pruned.graph.nodes:
        layer = layers.get(node.name)
        is_changed = is_changed or (layer is not None and gone(twins[node.name].operand(0)) is not None)
        if layer and is_changed and not layer.geometry.transposed and layer.filters[0, 0].size <= WIDEST:
            progress(f"Refitting layer {list(layers).index(node.name) + 1} of {len(layers)}")
            filters, bias = refit(layer)
            copy.add.name = node.name
            copy.replace(node, [layer.with_filters(copy.add, copy[layer.x], filters, bias)])
        else:
            copy.visit(node)
    return pruned._replace(graph=copy.finish(pruned.graph.outputs))
