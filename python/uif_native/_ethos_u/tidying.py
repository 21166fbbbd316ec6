"""Makes a file ready for rules: its names are unique, its shapes are stored, and empty pads are gone."""

from __future__ import annotations

import numpy as np

from .._formats.tflite.export.serializing import serialize
from .._formats.tflite.schema import File, Operation, Subgraph
from .._loading import load
from .editing import Editor, rewritten

# Converters compute shapes with these.
_ON_SIZES = (
    "STRIDED_SLICE",
    "PACK",
    "CONCATENATION",
    "GATHER",
    "REDUCE_PROD",
    "RESHAPE",
    "ADD",
    "SUB",
    "MUL",
)


def tidied(file: File) -> File:
    taken, subgraphs = set[str](), []
    for subgraph in file.subgraphs:
        tensors = list(subgraph.tensors)
        for index in dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *range(len(tensors))]):
            name = tensors[index].name
            while not name or name in taken:
                name += f";{index}"
            taken.add(name)
            tensors[index] = tensors[index]._replace(name=name)
        subgraphs.append(subgraph._replace(tensors=tensors))
    return rewritten(file._replace(subgraphs=subgraphs), _needless)


def _needless(editor: Editor, operation: Operation) -> int | None:
    if not operation.inputs:
        return None
    (result,), x = operation.outputs, operation.inputs[0]
    if operation.name == "SHAPE" and editor.shape(x):
        return editor.constant(np.array(editor.shape(x), editor.tensors[result].dtype))
    is_known = all(editor.tensors[each].data is not None for each in operation.inputs)
    if operation.name in _ON_SIZES and is_known and editor.tensors[result].type in ("int32", "int64"):
        tensors = [editor.tensors[each] for each in (*operation.inputs, result)]
        *inputs, last = range(len(tensors))
        alone = Subgraph(tensors, (), (last,), [operation._replace(inputs=tuple(inputs), outputs=(last,))])
        return editor.constant(np.array(load(serialize(File([alone], {})))()))
    is_alike = editor.shape(x) == editor.shape(result) and editor.levels(x) == editor.levels(result)
    return x if is_alike and operation.name in ("PAD", "PADV2", "MIRROR_PAD") else None
