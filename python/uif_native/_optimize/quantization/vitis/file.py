"""Finishes the written model: in the opset that AMD recommends, and with its tensors' shapes."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

_RECOMMENDED_OPSET = 17
# Older definitions of these have the same attributes and inputs, but mean something else by them.
_CHANGED = ("DFT", "GridSample", "GroupNormalization", "HammingWindow", "Attention")
# Values of attributes, and the opsets that brought them.
_NEWER_CHOICES = {b"max": 18, b"min": 18, b"wrap": 19, b"half_pixel_symmetric": 19}


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _name_outputs_directly(graph: GraphProto) -> None:
    """The writer ends each output with an Identity, which would be left over for the CPU."""
    outputs = {port.name for port in graph.output}
    makers = {name: node for node in graph.node for name in node.output}
    names: dict[str, str] = {}
    for node in list(graph.node):
        is_ending = node.op_type == "Identity" and node.output[0] in outputs
        if is_ending and node.input[0] in makers and node.input[0] not in names:
            names[node.input[0]] = node.output[0]
            graph.node.remove(node)
    for node in _nodes(graph):
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]


def _backdate(node: NodeProto, opset: int, older: int, stored: dict[str, onnx.TensorProto]) -> bool:
    """Rewrites it for the older opset, and says whether that keeps its meaning."""
    if not onnx.defs.has(node.op_type, older):
        return False
    new, old = (onnx.defs.get_schema(node.op_type, version) for version in (opset, older))
    if new.since_version <= older:
        return True
    if node.op_type in _CHANGED or any(_NEWER_CHOICES.get(x.s, 0) > older for x in node.attribute):
        return False
    while node.input and not node.input[-1]:
        node.input.pop()
    if "axes" in old.attributes and "axes" not in new.attributes and len(node.input) == 2:
        if node.input[1] not in stored:
            return False
        if axes := numpy_helper.to_array(stored[node.input.pop()]).ravel().tolist():
            node.attribute.append(helper.make_attribute("axes", axes))
    for attribute in [x for x in node.attribute if x.name not in old.attributes]:
        default = new.attributes[attribute.name].default_value
        if not default.type or helper.get_attribute_value(default) != helper.get_attribute_value(attribute):
            return False
        node.attribute.remove(attribute)
    return True


def _in_opset(model: ModelProto, older: int) -> ModelProto | None:
    result = ModelProto()
    result.CopyFrom(model)
    graph, opset = result.graph, model.opset_import[0].version
    stored = {tensor.name: tensor for tensor in graph.initializer}
    if not all(node.domain or _backdate(node, opset, older, stored) for node in _nodes(graph)):
        return None
    read = {name for node in _nodes(graph) for name in node.input}
    for name in stored.keys() - read:
        graph.initializer.remove(stored[name])
    result.opset_import[0].version = older
    result.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", older)])
    try:  # The types that an operator takes have grown, and so have its inputs.
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = result.ir_version, {"": older}
        for node in graph.node:
            if not node.domain and not any(x.HasField("g") for x in node.attribute):
                onnx.checker.check_node(node, context)
        return onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None


def for_vitis(file: bytes) -> bytes:
    """In the oldest opset, from the recommended one on, that has all of its operators."""
    model = onnx.load_from_string(file)
    _name_outputs_directly(model.graph)
    opsets = range(_RECOMMENDED_OPSET, model.opset_import[0].version)
    finished: bytes = next(filter(None, (_in_opset(model, x) for x in opsets)), model).SerializeToString()
    return finished
