"""Exports a Hugging Face model with PyTorch's TorchScript exporter: REPOSITORY TASK FILE."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

Axes = dict[int, str]


class _Wrapped(nn.Module):
    def __init__(self, network: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(*inputs)


def _export(
    network: nn.Module,
    call: Callable[..., Any],
    inputs: dict[str, tuple[Tensor, Axes]],
    outputs: list[str],
    path: str,
) -> None:
    torch.onnx.export(
        _Wrapped(network, call).eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        opset_version=17,
        dynamo=False,
    )


def _load(kind: Any, repository: str, **options: Any) -> Any:
    return kind.from_pretrained(repository, dtype=torch.float32, **options)


def _classify_image(repository: str, path: str) -> None:
    network = _load(transformers.AutoModelForImageClassification, repository, attn_implementation="eager")
    inputs = {"pixel_values": (torch.zeros(1, 3, 224, 224), {0: "batch"})}
    _export(network, lambda x: network(x).logits, inputs, ["logits"], path)


def _classify_text(repository: str, path: str) -> None:
    network = _load(transformers.AutoModelForSequenceClassification, repository, attn_implementation="eager")
    tokens = torch.tensor([[1] * 7 + [0]] * 2), {0: "batch", 1: "length"}  # A full mask would be traced away.
    inputs = {"input_ids": tokens, "attention_mask": tokens}
    _export(network, lambda ids, mask: network(ids, mask).logits, inputs, ["logits"], path)


def _encode_speech(repository: str, path: str) -> None:
    network = _load(transformers.AutoModel, repository, attn_implementation="eager").encoder
    inputs = {"input_features": (torch.zeros(1, 80, 3000), {0: "batch"})}
    _export(network, lambda x: network(x).last_hidden_state, inputs, ["last_hidden_state"], path)


def _decode_token(repository: str, path: str) -> None:
    network = _load(transformers.AutoModelForCausalLM, repository, attn_implementation="eager")
    config, length = network.config, 8
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]

    def step(token: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = network(token, position_ids=position, past_key_values=cache).logits
        layers: Any = cache.layers
        return logits, *(part for layer in layers for part in (layer.keys, layer.values))

    inputs: dict[str, tuple[Tensor, Axes]] = {
        "input_ids": (torch.tensor([[1]]), {}),
        "position_ids": (torch.tensor([[length]]), {}),
    }
    for part in parts:
        past = torch.zeros(1, config.n_head, length, config.n_embd // config.n_head)
        inputs[f"past.{part}"] = past, {2: "past"}
    _export(network, step, inputs, ["logits", *(f"present.{part}" for part in parts)], path)


TASKS = {
    "classify_image": _classify_image,
    "classify_text": _classify_text,
    "encode_speech": _encode_speech,
    "decode_token": _decode_token,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    TASKS[sys.argv[2]](sys.argv[1], sys.argv[3])
