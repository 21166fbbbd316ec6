"""Models of one node, whose inputs are all fed and of any size."""

import numpy as np
from onnx import ValueInfoProto, helper
from onnx.reference import ReferenceEvaluator

from uif_native.onnx import InferenceSession

from .support import assert_close, reference


def node_model(op, inputs, *, opset=29, outputs=1, ranked=True, **attributes):
    """The model and its feeds. `op` may start with a domain, and None is an input that is left out."""
    domain, _, name = op.rpartition(".")
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    ports = [
        helper.make_tensor_value_info(
            key, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if ranked else None
        )
        for key, x in feeds.items()
    ]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "test", ports, [ValueInfoProto(name=y) for y in results])
    imports = [helper.make_opsetid(key, version) for key, version in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run_node(op, *inputs, **options):
    """Its one result, or a list of them."""
    source, feeds = node_model(op, inputs, **options)
    results = InferenceSession(source).run(None, feeds)
    return results if len(results) > 1 else results[0]


def reference_node(op, *inputs, opset=21, **options):
    """The same from ONNX Runtime."""
    results = reference(*node_model(op, inputs, opset=opset, **options))
    return results if len(results) > 1 else results[0]


def check_node(op, *inputs, tolerance=0.0, by_specification=False, opset=21, **options):
    """Compares with ONNX Runtime or, for what that lacks, with ONNX's own evaluator."""
    source, feeds = node_model(op, inputs, opset=opset, **options)
    wanted = ReferenceEvaluator(source).run(None, feeds) if by_specification else reference(source, feeds)
    for actual, expected in zip(InferenceSession(source).run(None, feeds), wanted, strict=True):
        if tolerance:
            assert_close(actual, expected, tolerance)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)
