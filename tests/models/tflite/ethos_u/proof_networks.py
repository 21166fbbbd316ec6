"""The slower cases of `test_networks.py`, which `nox -s ethos_u` runs."""

import numpy as np
import pytest
from torch import nn

from uif_native.optimize import quantize

from ... import architectures as nets
from ...support import export as export_onnx
from ...support import model, normal
from ..building import Fed, Model, Spec, Subgraph, assert_matches, invoke, levels, reference_interpreter
from .against_onnxruntime import assert_near
from .support import assert_wholly_on_the_npu, export, operators_in


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, activation="gelu")
    return nn.Sequential(nn.Linear(20, 32), layer, nn.Linear(32, 5), nn.LogSoftmax(-1))


@pytest.mark.parametrize(
    ("architecture", "target"),
    [
        (nets.mobilenet, "ethos-u55-128"),
        (nets.unet, "ethos-u65-512"),
        (nets.densenet, "ethos-u85-2048"),
        (transformer, "ethos-u55-32"),
    ],
)
def test_float_networks(architecture, target, tmp_path):
    samples = normal(25, *nets.INPUT_SHAPES.get(architecture, (1, 16, 20))[1:])
    source = export_onnx(nets.seeded(architecture), samples[:1])
    result = export(tmp_path, source, samples[1:], target=target)
    assert_wholly_on_the_npu(result)
    assert {port["dtype"] for port in result.report["inputs"] + result.report["outputs"]} == {"int8"}
    assert_near(result, source, samples[:1], 0.08)


def test_data_finishes_a_model_that_was_quantized_for_the_cpu(tmp_path):
    samples = normal(25, *nets.IMAGE[1:])
    source = quantize(export_onnx(nets.seeded(nets.mobilenet), samples[:1]), samples, all_layers=True)[0]
    result = export(tmp_path, source, samples[1:])
    assert_wholly_on_the_npu(result)
    assert "FULLY_CONNECTED" in {x["operator"] for x in result.report["rewritten"]}
    assert not result.report["quantized_layers_in_float"]
    assert_near(result, source, samples[:1], 0.05)


def test_roots_that_the_npus_table_cannot_follow_stay_on_the_cpu(tmp_path):
    body = "y = LayerNormalization(x, gains) a = Abs(x) z = Sqrt(a)"
    source = model("(float[1,8,16] x) => (float[] y, float[] z)", body, gains=(16,))
    samples = normal(30, 8, 16) * np.geomspace(1, 1 / 16, 8, dtype=np.float32)[:, None]
    result = export(tmp_path, source, samples[1:])
    assert operators_in(result.compiled).count("RSQRT") == 2
    assert_near(result, source, samples[:1], 0.1)


def test_an_operator_that_the_reference_kernels_lack_is_checked_too(tmp_path):
    source = model("(float[1,8] x) => (float[] y)", "e = Elu(x) y = Add(e, zeros)", zeros=np.zeros(8))
    result = export(tmp_path, source, normal(30, 8) / 100)
    assert_wholly_on_the_npu(result)
    assert 0 < result.report["check"]["error"] < 0.1


def test_a_variable_outlasts_a_rewrite(tmp_path):
    source, like = Model(), Spec(np.int8, 0.1, shape=(1, 4, 6))
    graph, start = source.main, Subgraph(source)
    names = {"out": Spec(np.int32, type="resource"), "container": "", "sharedName": "total"}
    zeros = Spec(np.zeros(like.shape, np.int8), 0.1)
    start("ASSIGN_VARIABLE", start("VAR_HANDLE", **names), zeros, out=[])
    graph("CALL_ONCE", out=[], initSubgraphIndex=start.index)
    handle = graph("VAR_HANDLE", **names)
    x = graph("REVERSE_V2", Fed(levels(np.int8, 1, 4, 6) // 4, 0.1), [1], out=like)
    total = graph("ADD", x, graph("READ_VARIABLE", handle, out=like), out=like, fusedActivationFunction=0)
    graph("ASSIGN_VARIABLE", handle, total, out=[])
    graph.give(total)
    result = export(tmp_path, source.bytes())
    assert {"READ_VARIABLE", "ASSIGN_VARIABLE"} <= {x["operator"] for x in result.report["cpu_operators"]}
    assert "REVERSE_V2" not in operators_in(result.compiled)
    interpreter = reference_interpreter(result.given, "AUTO")
    for calls in (1, 2):
        assert_matches(invoke(interpreter, graph.feeds), [calls * graph.feeds[0][:, ::-1]])
