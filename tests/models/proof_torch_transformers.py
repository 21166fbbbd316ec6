"""Under torch.compile, each of these transformers is one segment, and gives what it does in eager PyTorch."""

import pytest
import torch
import transformers

from uif_native._formats.torch import backend

from .compiling import assert_same

# Weights this large make the attention far from uniform, so that a wrong mask or position shows.
NARROW = {"hidden_size": 32, "num_attention_heads": 4, "vocab_size": 99, "initializer_range": 0.2}
OWN = {
    "BertModel": {"intermediate_size": 48},
    "DistilBertForSequenceClassification": {"hidden_dim": 48},
    "ViTForImageClassification": {"intermediate_size": 48, "image_size": 16, "patch_size": 4},
    "GPT2LMHeadModel": {"bos_token_id": 1, "eos_token_id": 2},
    "LlamaForCausalLM": {"intermediate_size": 48, "num_key_value_heads": 2},
}


def narrow(name, layers):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    return kind(kind.config_class(num_hidden_layers=layers, **NARROW, **OWN[name])).eval()


def inputs(model, batch, tokens):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(batch, 3, 16, 16)}
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[1, -3:] = mask[-1, :2] = 0
    return {"input_ids": torch.randint(99, (batch, tokens)), "attention_mask": mask}


def tensors_of(model):
    """What it returns, with the keys and values that it caches."""

    def call(**named):
        return [
            [(layer.keys, layer.values) for layer in x.layers] if isinstance(x, transformers.Cache) else x
            for x in model(**named).values()
        ]

    return call


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", OWN)
def test_a_transformer_is_one_segment(name, dynamic, built):
    model = narrow(name, layers=1 if dynamic else 2)  # PyTorch takes seconds to trace a dynamic layer.
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for sizes in [(5, 7), (6, 19)] if dynamic else [(3, 7)]:
        named = inputs(model, *sizes)
        for x in named.values() if dynamic else ():
            torch._dynamo.mark_dynamic(x, [0, 1] if x.ndim == 2 else [0])
        assert_same(tensors_of(compiled), tensors_of(model), **named)
    assert (len(built), built.left) == (1, set())


def test_generating_with_a_cache_gives_the_same_tokens(built):
    model, prompt = narrow("LlamaForCausalLM", layers=1), torch.tensor([[5, 17, 42, 8]])
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
    expected = model.generate(prompt, **options)
    model.compile(backend=backend, fullgraph=True)
    assert torch.equal(model.generate(prompt, **options), expected)
    assert 1 <= len(built) <= 3  # For the prompt, the first token, and all the rest.
    assert not built.left
