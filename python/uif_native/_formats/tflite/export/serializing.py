"""Turns plain data into a file's bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from ...._spec.types import FLOAT32, INT32, INT64, Array
from ...files import TFLITE_IDENTIFIER
from ..schema import CUSTOM, VERSION, File, Operation, Signature, Subgraph, Tensor, camel_case

_ALIGNMENT = 16
_LAST_SHORT_CODE = 127  # An operator's number was once a byte, and is still written so as well.
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


def can_serialize(file: File) -> bool:
    """Whether a file that was read can be written again, with all that its operators need."""
    operations = [x for subgraph in file.subgraphs for x in subgraph.operations]
    return all(
        (x.name.startswith(CUSTOM) or hasattr(tflite.BuiltinOperator, x.name))
        and hasattr(tflite.BuiltinOptions, x.options_table or "NONE")
        for x in operations
    ) and all(
        hasattr(tflite.TensorType, x.type.upper())
        and not (x.sparsity or (x.quantization and x.quantization.block_size))
        for subgraph in file.subgraphs
        for x in subgraph.tensors
    )


def serialize(file: File) -> bytes:
    size = sum(x.data.size for subgraph in file.subgraphs for x in subgraph.tensors if x.data is not None)
    if size > 0.99 * 2**31:
        raise ValueError(f"the model takes {size / 1e9:.3g} GB, and a TFLite file holds at most 2 GB")
    return _Serializer(size).model(file)


class _Serializer:
    def __init__(self, size: int) -> None:
        self._builder = flatbuffers.Builder(size + (1 << 16))
        self._buffers = [self._table("Buffer")]  # The first is always empty.
        self._operators: dict[tuple[str, int], int] = {}

    def model(self, file: File) -> bytes:
        subgraphs = [self._subgraph(x) for x in file.subgraphs]
        model = self._table(
            "Model",
            version=VERSION,
            subgraphs=self._tables(subgraphs),
            operator_codes=self._tables([self._code(*each) for each in self._operators]),
            buffers=self._tables(self._buffers),
            signature_defs=self._tables([self._signature(*each) for each in file.signatures.items()]),
            description=self._builder.CreateString("uif-native"),
        )
        self._builder.Finish(model, TFLITE_IDENTIFIER)
        return bytes(self._builder.Output())

    def _table(self, kind: str, /, **fields: Any) -> int:
        getattr(tflite, f"{kind}Start")(self._builder)
        for name, value in fields.items():
            if value is not None:
                getattr(tflite, f"{kind}Add{camel_case(name)}")(self._builder, value)
        return int(getattr(tflite, f"{kind}End")(self._builder))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _vector(self, values: Any, dtype: Any = INT32) -> int:
        return int(self._builder.CreateNumpyVector(np.asarray(values, dtype)))

    def _buffer(self, data: Array | None) -> int:
        if data is None:
            return 0
        self._builder.Prep(_ALIGNMENT, data.size)
        self._buffers.append(self._table("Buffer", data=self._vector(data, np.uint8)))
        return len(self._buffers) - 1

    def _tensor(self, tensor: Tensor) -> int:
        quantization = tensor.quantization and self._table(
            "QuantizationParameters",
            scale=self._vector(tensor.quantization.scales, FLOAT32),
            zero_point=self._vector(tensor.quantization.zero_points, INT64),
            quantized_dimension=tensor.quantization.axis,
        )
        return self._table(
            "Tensor",
            name=self._builder.CreateString(tensor.name),
            type=getattr(tflite.TensorType, tensor.type.upper()),
            shape=self._vector(tensor.shape),
            shape_signature=self._vector(tensor.signature) if -1 in tensor.signature else None,
            has_rank=True,
            buffer=self._buffer(tensor.data),
            quantization=quantization,
            is_variable=tensor.is_variable,
        )

    def _option(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._vector(value, value.dtype) if value.size else None
        return self._builder.CreateString(value) if isinstance(value, bytes) else value

    def _operation(self, operation: Operation) -> int:
        kind, code = operation.options_table, (operation.name, operation.version)
        options = {name: self._option(value) for name, value in operation.options.items()}
        return self._table(
            "Operator",
            opcode_index=self._operators.setdefault(code, len(self._operators)),
            inputs=self._vector(operation.inputs),
            outputs=self._vector(operation.outputs),
            builtin_options_type=getattr(tflite.BuiltinOptions, kind) if kind else None,
            builtin_options=self._table(kind, **options) if kind else None,
            custom_options=self._builder.CreateByteVector(operation.custom) if operation.custom else None,
            intermediates=self._vector(operation.intermediates) if operation.intermediates else None,
        )

    def _code(self, name: str, version: int) -> int:
        is_custom = name.startswith(CUSTOM)
        code = getattr(tflite.BuiltinOperator, "CUSTOM" if is_custom else name)
        return self._table(
            "OperatorCode",
            builtin_code=code,
            deprecated_builtin_code=min(code, _LAST_SHORT_CODE),
            version=version or _FIRST_VERSIONS.get(name, 1),
            custom_code=self._builder.CreateString(name.removeprefix(CUSTOM)) if is_custom else None,
        )

    def _subgraph(self, subgraph: Subgraph) -> int:
        return self._table(
            "SubGraph",
            tensors=self._tables([self._tensor(x) for x in subgraph.tensors]),
            inputs=self._vector(subgraph.inputs),
            outputs=self._vector(subgraph.outputs),
            operators=self._tables([self._operation(x) for x in subgraph.operations]),
            name=self._builder.CreateString("main"),
        )

    def _signature(self, key: str, signature: Signature) -> int:
        def named(tensors: Mapping[str, int]) -> int:
            text = self._builder.CreateString
            return self._tables(
                [self._table("TensorMap", name=text(k), tensor_index=x) for k, x in tensors.items()]
            )

        return self._table(
            "SignatureDef",
            inputs=named(signature.inputs),
            outputs=named(signature.outputs),
            signature_key=self._builder.CreateString(key),
            subgraph_index=signature.subgraph,
        )
