"""Layout. Layers write channels-last and every other operator keeps its input's layout, so little is left."""

from __future__ import annotations

from ..geometry import Dense
from ..ir import Graph, Node
from .rules import for_each

_KEEPING_LAYOUT = {
    *("Add", "Sub", "Mul", "Div", "Affine", "Activation", "Clip", "Cast", "Identity"),
    *("Pad", "Slice", "Concat", "QuantizeLinear", "DequantizeLinear", "Lookup"),
}
_WANTING_CHANNELS_LAST = {"MaxPool", "AveragePool", "Resize", "Upsample", "InstanceNormalization"}


@for_each("Transpose")
def cancel_transposes(graph: Graph, node: Node) -> None:
    """A transpose is only a view, but a pair of them would hide a pattern from the fusing passes."""
    earlier = graph.producer(node.inputs[0], "Transpose")
    first, second = earlier and earlier.attributes.get("perm"), node.attributes.get("perm")
    if (
        earlier is None
        or not first
        or not second
        or not sorted(first) == sorted(second) == list(range(len(first)))
    ):
        return
    order = [first[axis] for axis in second]
    if order == sorted(order):
        graph.rewrite(node, "Identity", *earlier.inputs)
    else:
        graph.rewrite(node, "Transpose", *earlier.inputs, perm=order)


def choose_input_layouts(graph: Graph) -> None:
    """A feed has to be copied in anyway, so an image is made channels-last on the way."""
    wanted: set[str] = set()
    for node in reversed(graph.nodes()):
        convolves = node.op == "Layer" and not isinstance(node.attributes["layer"].geometry, Dense)
        if convolves or node.op in _WANTING_CHANNELS_LAST:
            wanted.add(node.inputs[0])
        elif node.op in _KEEPING_LAYOUT and node.outputs[0] in wanted:
            wanted.update(node.inputs)
    graph.channels_last_inputs = wanted.intersection(graph.inputs)
