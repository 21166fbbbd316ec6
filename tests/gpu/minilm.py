"""A narrow MiniLM, with the operators of the published ONNX file."""

import io
import warnings

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS = 64, 4


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds, self.positions = (nn.Embedding(count, WIDTH) for count in (99, 2, 64))
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.widen, self.narrow = nn.Linear(WIDTH, 48), nn.Linear(48, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, 1e-12) for _ in range(3))

    def forward(self, ids, mask, kinds):
        x = self.words(ids) + self.kinds(kinds) + self.positions(torch.arange(ids.shape[1]))
        x = self.norms[0](x)
        q, k, v = (
            layer(x).view(*ids.shape, HEADS, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        hidden = (1 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        attended = (q @ k.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 + hidden).softmax(-1) @ v
        x = self.norms[1](x + self.mix(attended.transpose(1, 2).reshape(*ids.shape, WIDTH)))
        return self.norms[2](x + self.narrow(functional.gelu(self.widen(x))))


def exported():
    torch.manual_seed(0)
    file, names = io.BytesIO(), ["ids", "mask", "kinds"]
    example = tuple(torch.ones(2, 5, dtype=torch.int64) for _ in names)
    axes = {name: {0: "batch", 1: "length"} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Encoder().eval(),
            example,
            file,
            input_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
