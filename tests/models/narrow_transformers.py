"""Narrow transformers with seeded weights, as PyTorch's exporters write them."""

import warnings

import torch
import transformers
from torch.export import Dim

SIZES = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 1}


class Wrapped(torch.nn.Module):
    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs):
        return self.call(self.network, *inputs)


def _tokens(batch, length):
    """Their ids, and a mask that hides the end of the first sample."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 + 1 :] = 0
    return torch.randint(3, 99, (batch, length)), mask


def bert():
    network = transformers.BertModel(transformers.BertConfig(**SIZES, num_attention_heads=4))
    return (
        Wrapped(network, lambda net, ids, mask: net(ids, mask)[:2]),
        lambda b, n, m: _tokens(b, n),
        ["01", "01"],
    )


def llama():
    config = transformers.LlamaConfig(**SIZES, num_attention_heads=4, num_key_value_heads=2)

    def step(network, ids, mask, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        logits = network(ids, mask, cache=cache).logits
        return logits, cache.layers[0].keys, cache.layers[0].values

    def inputs(batch, length, past):
        mask = _tokens(batch, past + length)[1]
        return (
            _tokens(batch, length)[0],
            mask,
            torch.randn(batch, 2, past, 16),
            torch.randn(batch, 2, past, 16),
        )

    return Wrapped(transformers.LlamaForCausalLM(config), step), inputs, ["01", "01", "02", "02"]


def whisper():
    halves = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    config = transformers.WhisperConfig(
        vocab_size=99,
        d_model=64,
        num_mel_bins=8,
        max_source_positions=20,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        **{f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in halves.items()},
    )

    def transcribe(network, sound, ids):
        return (network(sound, decoder_input_ids=ids, use_cache=False).logits,)

    def inputs(batch, length, _):
        return torch.randn(batch, 8, 40), _tokens(batch, length)[0]

    return Wrapped(transformers.WhisperForConditionalGeneration(config), transcribe), inputs, ["0", "01"]


def exported(architecture, opset=None):
    """The module, a maker of its inputs from a batch and two lengths, and its ONNX model."""
    torch.manual_seed(0)
    module, inputs, free_axes = architecture()
    with torch.no_grad():
        for weights in module.eval().parameters():  # The usual small ones would make every softmax flat.
            weights.normal_(0, 0.2)
    shapes = (tuple({int(axis): Dim.DYNAMIC for axis in axes} for axes in free_axes),)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module, inputs(2, 5, 7), dynamic_shapes=shapes, opset_version=opset, verbose=False
        )
    return module, inputs, program.model_proto
