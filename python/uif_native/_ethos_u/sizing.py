"""Fixes the sizes in a TFLite file whose batch may vary."""

from __future__ import annotations

import numpy as np

from .._formats.tflite.export.serializing import can_serialize, serialize
from .._formats.tflite.schema import File
from . import litert

# The sizes of their results follow from values, so one run does not tell them.
_SIZED_BY_VALUES = ("WHERE", "UNIQUE", "SEGMENT_SUM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def for_one_sample(file: File) -> File | None:
    """Vela takes each open first size for 1, which is wrong after a reshape. So a run finds them all."""
    main, *others = file.subgraphs
    unknown = tuple(x for x, tensor in enumerate(main.tensors) if -1 in tensor.signature)
    if not unknown:
        return file
    if any(-1 in main.tensors[x].signature[1:] for x in main.inputs) or not can_serialize(file):
        return None
    if any(x.name in _SIZED_BY_VALUES for x in main.operations):
        return None
    made = {*main.inputs, *(x for operation in main.operations for x in operation.outputs)}
    unknown = tuple(x for x in unknown if x in made)
    probe = serialize(File([main._replace(outputs=unknown), *others], {}))
    zeros = [np.zeros(main.tensors[x].shape, main.tensors[x].dtype) for x in main.inputs]
    try:
        (arrays,) = litert.answers(probe, [zeros], litert.FAST)
    except litert.LiteRTError as error:
        raise ValueError(
            f"the file's batch may vary, and LiteRT cannot run it to find its sizes ({error}):"
            " convert the model with a fixed batch"
        ) from None
    tensors = list(main.tensors)
    for x, array in zip(unknown, arrays, strict=True):
        tensors[x] = tensors[x]._replace(shape=array.shape, signature=array.shape)
    return file._replace(subgraphs=[main._replace(tensors=tensors), *others])
