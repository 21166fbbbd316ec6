"""Transformers as PyTorch exports them today, and as ONNX Runtime's optimisers rewrite them."""

import logging
import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model

from uif_native.onnx import InferenceSession

from . import narrow_transformers as narrow
from .support import assert_agrees, assert_close, launches_of

EXPORTS = Path(__file__).parents[2] / "benchmarks" / "published" / "exports.py"
GPT2 = "distilbert/distilgpt2"


@pytest.fixture(autouse=True)
def no_logs():
    """pytest would collect the exporter's trace, and PyTorch is slow to write one."""
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


def optimised(source, folder):
    """The file that a session saves, at the highest level that does not depend on the CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(source, options)
    return folder / "optimised.onnx"


def count_attentions(session, feeds):
    return sum((x.operator, x.algorithm) == ("Attend", "blocks") for x in launches_of(session, feeds))


@pytest.mark.filterwarnings("ignore")  # The exporter's.
def test_distilgpt2_generates_what_pytorch_does(tmp_path):
    runpy.run_path(str(EXPORTS))["TASKS"]["decode_token"](GPT2, str(tmp_path / "step.onnx"))
    session = InferenceSession(tmp_path / "step.onnx")
    prompt = transformers.AutoTokenizer.from_pretrained(GPT2)("The history of the city begins").input_ids
    network = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    (expected,) = network.generate(torch.tensor([prompt]), max_new_tokens=50, do_sample=False).tolist()

    names = [port.name for port in session.get_inputs()]
    tokens, cache = list(prompt), [np.zeros((1, 12, 0, 64), np.float32)] * 12
    for place in range(len(prompt) + 49):
        feeds = dict(zip(names, [np.array([[tokens[place]]]), np.array([[place]]), *cache], strict=True))
        logits, *cache = session.run(None, feeds)
        if place + 1 == len(tokens):
            tokens.append(int(logits.argmax()))
    assert tokens == expected
    assert count_attentions(session, feeds) == 6


@pytest.mark.parametrize(
    ("architecture", "opset", "attentions"),
    [(narrow.bert, None, 1), (narrow.llama, None, 1), (narrow.whisper, 23, 3)],
)
def test_todays_exports_agree_with_pytorch(architecture, opset, attentions, tmp_path):
    module, make_inputs, source = narrow.exported(architecture, opset)
    session = InferenceSession(source)
    for sizes in ((1, 1, 3), (3, 70, 41)):
        inputs = make_inputs(*sizes)
        feeds = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        with torch.no_grad():
            for actual, expected in zip(session.run(None, feeds), module(*inputs), strict=True):
                assert_close(actual, expected.numpy())
    assert count_attentions(session, feeds) == attentions
    assert_agrees(str(optimised(source.SerializeToString(), tmp_path)), feeds)


def test_minilm_as_onnx_runtime_optimises_it():
    published = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    source = optimize_model(published, "bert", num_heads=12, hidden_size=384, opt_level=0).model
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in source.graph.node}
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 19))
    mask = (np.arange(19) < [[19], [11]]).astype(np.int64)
    assert_agrees(source, {"input_ids": ids, "attention_mask": mask, "token_type_ids": mask * 0})
