"""The fields of ONNX's messages that we use, declared to protobuf directly.

Importing the `onnx` package for them would take longer than loading most models. Its messages have the same
fields, so the reader takes those too.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is its name, its number and its type; a star marks one that repeats.
_MESSAGES = {
    "Model": "ir_version 1 int64, producer_name 2 string, domain 4 string, model_version 5 int64,"
    " doc_string 6 string, graph 7 Graph, opset_import 8 Opset*, metadata_props 14 Entry*,"
    " functions 25 Function*",
    "Function": "name 1 string, input 4 string*, output 5 string*, node 7 Node*, opset_import 9 Opset*,"
    " domain 10 string, attribute_proto 11 Attribute*, overload 13 string",
    "Opset": "domain 1 string, version 2 int64",
    "Entry": "key 1 string, value 2 string",
    "Graph": "node 1 Node*, name 2 string, initializer 5 Tensor*, doc_string 10 string, input 11 ValueInfo*,"
    " output 12 ValueInfo*, sparse_initializer 15 SparseTensor*",
    "Node": "input 1 string*, output 2 string*, name 3 string, op_type 4 string, attribute 5 Attribute*,"
    " domain 7 string, overload 8 string",
    "Attribute": "name 1 string, f 2 float, i 3 int64, s 4 bytes, t 5 Tensor, g 6 Graph, floats 7 float*,"
    " ints 8 int64*, strings 9 bytes*, tp 14 Type, type 20 int32, ref_attr_name 21 string,"
    " sparse_tensor 22 SparseTensor",
    "Tensor": "dims 1 int64*, data_type 2 int32, float_data 4 float*, int32_data 5 int32*,"
    " string_data 6 bytes*, int64_data 7 int64*, name 8 string, raw_data 9 bytes, double_data 10 double*,"
    " uint64_data 11 uint64*, external_data 13 Entry*, data_location 14 int32",
    "SparseTensor": "values 1 Tensor, indices 2 Tensor, dims 3 int64*",
    "ValueInfo": "name 1 string, type 2 Type",
    "Type": "tensor_type 1 TensorType, sequence_type 4 Holder, map_type 5 MapType,"
    " sparse_tensor_type 8 bytes, optional_type 9 Holder",
    "TensorType": "elem_type 1 int32, shape 2 Shape",
    "Holder": "elem_type 1 Type",
    "MapType": "key_type 1 int32, value_type 2 Type",
    "Shape": "dim 1 Dimension*",
    "Dimension": "dim_value 1 int64, dim_param 2 string, denotation 3 string",
}
EXTERNAL = 1  # a tensor's data_location
# By an attribute's type: its name, and the field that holds its value.
ATTRIBUTE_TYPES = {
    1: ("float", "f"),
    2: ("int", "i"),
    3: ("string", "s"),
    4: ("tensor", "t"),
    5: ("graph", "g"),
    6: ("floats", "floats"),
    7: ("ints", "ints"),
    8: ("strings", "strings"),
    11: ("sparse tensor", "sparse_tensor"),
    13: ("type", "tp"),
}


def _declare(*names: str) -> Any:
    field_types: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="model.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields.split(",")):
            label = field_types.LABEL_REPEATED if kind.endswith("*") else field_types.LABEL_OPTIONAL
            field, kind = message.field.add(name=name, number=int(number), label=label), kind.rstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_types.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_types, f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


ModelMessage, FunctionMessage, NodeMessage = _declare("Model", "Function", "Node")
