"""Single layers as ONNX models, with the input `x` and the output `y`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ..problems import ConvolutionProblem
from ..race import Array
from ..workloads import Convolution


def declare(name: str, like: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), like.shape)


def model(nodes: Sequence[onnx.NodeProto], constants: Mapping[str, Array], x: Array, y: Array) -> bytes:
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "layer", [declare("x", x)], [declare("y", y)], initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def linear(x: Array, weight: Array, y: Array) -> bytes:
    return model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"w": weight}, x, y)


def geometry(shape: Convolution) -> dict[str, Any]:
    return {
        "kernel_shape": [shape.kernel] * shape.rank,
        "strides": [shape.stride] * shape.rank,
        "pads": [shape.padding] * 2 * shape.rank,
        "group": shape.groups,
    }


def convolution(problem: ConvolutionProblem, x: Array, y: Array, *, last: bool = False) -> bytes:
    """With `last`, transposes at both ends let a runtime that prefers channels last cancel its own."""
    source, result = ("x_first", "y_first") if last else ("x", "y")
    nodes = [
        helper.make_node("Conv", [source, "w", "b"], ["sum"], **geometry(problem.shape)),
        helper.make_node("Relu", ["sum"], [result]),
    ]
    if last:
        nodes.insert(
            0, helper.make_node("Transpose", ["x"], [source], perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])
        )
        nodes.append(helper.make_node("Transpose", [result], ["y"], perm=[0, *range(2, x.ndim), 1]))
    return model(nodes, {"w": problem.weight, "b": problem.bias}, x, y)
