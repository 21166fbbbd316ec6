"""Gives a file integer inputs and outputs, since the NPU can neither take nor give floats."""

from __future__ import annotations

from .._formats.tflite.schema import File, Operation
from .editing import Editor, readers_in, rewritten


def with_integer_ports(file: File) -> File:
    """An input that is only quantized, and an output that is only dequantized, lose that step."""
    subgraph = file.subgraphs[0]
    readers, inputs = readers_in(subgraph), {}
    for x in subgraph.inputs:
        match readers[x]:
            case [Operation(name="QUANTIZE", outputs=(result,))] if subgraph.tensors[x].type == "float32":
                if result not in subgraph.outputs:
                    inputs[x] = result
    given = {x for x in subgraph.outputs if not any(readers[x])}

    def rule(editor: Editor, operation: Operation) -> int | None:
        (result,) = operation.outputs
        if result in inputs.values():
            return result
        is_last = operation.name == "DEQUANTIZE" and result in given and editor.levels(operation.inputs[0])
        return operation.inputs[0] if is_last else None

    return rewritten(file, rule, inputs)
