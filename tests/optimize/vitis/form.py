"""Reads an ONNX file's QDQ form, and holds it to AMD's rules. It shares no code with the quantizer."""

import math
from collections import Counter, defaultdict

import numpy as np
import onnx

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
ALIGNED = ("Concat", "MaxPool", "AveragePool", "GlobalAveragePool", "Pad", "Slice", "Resize", "Reshape")
QDQ = ("QuantizeLinear", "DequantizeLinear")


class Form:
    def __init__(self, model):
        self.model = model
        self.stored = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
        self.makers, self.readers, self.nodes = {}, defaultdict(list), []
        for node in model.graph.node:
            if node.op_type == "Constant":
                self.stored[node.output[0]] = onnx.numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type not in QDQ:
                self.nodes.append(node)
            self.makers.update(dict.fromkeys(node.output, node))
            for name in node.input:
                self.readers[name].append(node)

    def position(self, node):
        return -math.log2(self.stored[node.input[1]].item())

    def before(self, name):
        """The position of a tensor that is dequantized, or else None."""
        node = self.makers.get(name)
        return self.position(node) if node and node.op_type == "DequantizeLinear" else None

    def tail(self, node):
        """The nodes that its result goes through before it is quantized, and then the position, or None."""
        passed = []
        while len(readers := self.readers[node.output[0]]) == 1:
            (node,) = readers
            if node.op_type == "QuantizeLinear":
                return passed, self.position(node)
            is_gain = node.op_type == "Mul" and node.input[1] in self.stored
            if not is_gain and node.op_type not in ("Relu", "Clip", "LeakyRelu", "PRelu"):
                break
            passed.append(node)
        return [], None

    def units(self):
        """Each node that goes from int8 to int8, with its operands' positions and its tail."""
        for node in self.nodes:
            passed, result = self.tail(node)
            data = node.input if node.op_type in ("Add", "Sub", "Mul", "Concat") else node.input[:1]
            if data and None not in map(self.before, data) and result is not None:
                yield node, [x for x in map(self.before, node.input) if x is not None], passed, result

    def outline(self):
        """How often each kind of unit occurs, with its constants. A layer's bias, being optional, is not."""

        def described(node):
            numbers = [x.f for x in node.attribute if x.name == "alpha" and node.op_type != "Gemm"]
            numbers += [
                self.stored[x].item()
                for x in node.input[1:]
                if node.op_type in ("Mul", "Clip") and x in self.stored
            ]
            return (node.op_type, *(round(x, 6) for x in numbers))

        return Counter(
            (
                described(node),
                len(operands[:2] if node.op_type in LAYERS else operands),
                *map(described, passed),
            )
            for node, operands, passed, _ in self.units()
        )

    def faults(self):
        return [*self._faults_of_roundings(), *(x for unit in self.units() for x in self._faults_of(*unit))]

    def _faults_of_roundings(self):
        for node in self.model.graph.node:
            if node.op_type in QDQ:
                scale, zero_point = (self.stored[name] for name in node.input[1:])
                if node.domain or scale.shape or scale.dtype != np.float32 or np.frexp(scale)[0] != 0.5:
                    yield f"{node.name}: the scale {scale} is not one power of two"
                if zero_point.shape or zero_point.dtype != np.int8 or zero_point:
                    yield f"{node.name}: the zero point is {zero_point!r}"
                source = self.makers.get(node.input[0])
                if (
                    node.op_type == "DequantizeLinear"
                    and source
                    and self.position(source) != self.position(node)
                ):
                    yield f"{node.name}: its pair has another scale"
            elif node.op_type in LAYERS and self._has_int8_weights(node) and not self._is_rounded(node):
                yield f"{node.name}: an operand or the result is not rounded"

    def _is_rounded(self, node):
        return None not in map(self.before, node.input) and self.tail(node)[1] is not None

    def _has_int8_weights(self, node):
        return self.before(node.input[1]) is not None and self.makers[node.input[1]].input[0] in self.stored

    def _faults_of(self, node, operands, passed, result):
        op, limits = node.op_type, {}
        if op in LAYERS and len(operands) > 1:
            cut = operands[0] + operands[1] - result
            limits["cut"] = 0, cut, 16
            if len(operands) == 3:
                is_leaky = any(x.op_type == "LeakyRelu" for x in passed)
                limits["bias"] = 0 if is_leaky else min(0, cut - 16), cut + result - operands[2], 15
        elif op in ("Add", "Sub"):
            limits = {
                "read": (0, max(operands) - min(operands), 7),
                "write": (-7, min(operands) - result, 25),
            }
        elif op == "Mul":
            limits["write"] = 0, sum(operands) - result, 32
        elif op == "HardSigmoid" and passed:
            limits = {"input": (0, operands[0], 15), "output": (7, result, 14 + operands[0])}
        elif op in ALIGNED and {*operands} != {result}:
            yield f"{node.name}: the positions {operands} and {result} differ"
        for name, (least, shift, most) in limits.items():
            if not least <= shift <= most:
                yield f"{node.name}: its {name} shift is {shift}, outside {least} to {most}"
        if op in (*LAYERS, "Add") and not passed:
            (rounding,) = self.readers[node.output[0]]
            after = [x for y in self.readers[rounding.output[0]] for x in self.readers[y.output[0]]]
            if [x.op_type for x in after] == ["Relu"] and not self._is_output(rounding):
                yield f"{node.name}: it is parted from its Relu"

    def _is_output(self, rounding):
        outputs = {x.name for x in self.model.graph.output}
        return any(x.output[0] in outputs for x in self.readers[rounding.output[0]])
