"""Models of one node, whose inputs are all fed."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from uif_native.onnx import InferenceSession

from .support import assert_close, reference


def node_model(op, inputs, outputs=1, opset=22, **attributes):
    """The model and its feeds. An input that is None is left out."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feeds


def ours(op, *inputs, **options):
    source, feeds = node_model(op, inputs, **options)
    results = InferenceSession(source).run(None, feeds)
    return results[0] if len(results) == 1 else results


def check_node(op, *inputs, tolerance=0.0, by_specification=False, **options):
    """Compares with ONNX Runtime or, for what that lacks, with ONNX's own evaluator."""
    source, feeds = node_model(op, inputs, **options)
    wanted = ReferenceEvaluator(source).run(None, feeds) if by_specification else reference(source, feeds)
    for actual, expected in zip(InferenceSession(source).run(None, feeds), wanted, strict=True):
        if tolerance:
            assert_close(actual, expected, tolerance)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)
