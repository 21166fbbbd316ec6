"""Zalando Research's Fashion-MNIST, and two small networks that are trained on it once and then kept."""

from __future__ import annotations

import gzip
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
_MEAN, _DEVIATION = 0.286, 0.353
_BATCH = 64


def read(part: str, folder: Path = DEBIAN_FOLDER) -> tuple[np.ndarray, np.ndarray]:
    """The images of "train" or "t10k", normalised, and their labels."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing: on Debian, run apt-get install dataset-fashion-mnist")

    def numbers(kind: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())[header:], "u1"
        )

    pixels = numbers("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32)
    return (pixels / 255 - _MEAN) / _DEVIATION, numbers("labels-idx1", 8).astype(np.int64)


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Sum(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]


def residual(width: int = 64) -> nn.Module:
    """ResNet's first three stages, with one block in each."""
    layers, inputs = [_unit(1, width, 3, 2), nn.ReLU()], width
    for outputs, stride in ((width, 1), (2 * width, 2), (4 * width, 2)):
        body = nn.Sequential(_unit(inputs, outputs, 3, stride), nn.ReLU(), _unit(outputs, outputs, 3))
        layers += _Sum(body, nn.Identity() if stride == 1 else _unit(inputs, outputs, 1, stride)), nn.ReLU()
        inputs = outputs
    return nn.Sequential(*layers, *_head(inputs))


def depthwise(width: int = 32) -> nn.Module:
    """Five of MobileNetV2's blocks."""
    layers, inputs = [_unit(1, width, 3, 2), nn.ReLU6()], width
    for factor, stride in ((1, 1), (2, 2), (2, 1), (3, 2), (3, 1)):
        wide, outputs = 4 * inputs, factor * width
        widen, mix = _unit(inputs, wide, 1), _unit(wide, wide, 3, stride, wide)
        body = nn.Sequential(widen, nn.ReLU6(), mix, nn.ReLU6(), _unit(wide, outputs, 1))
        layers.append(_Sum(body, nn.Identity()) if stride == 1 else body)
        inputs = outputs
    return nn.Sequential(*layers, _unit(inputs, 8 * width, 1), nn.ReLU6(), *_head(8 * width))


NETWORKS = {"residual": residual, "depthwise": depthwise}


def _train(network: nn.Module, images: np.ndarray, labels: np.ndarray, epochs: int) -> None:
    network.to(memory_format=torch.channels_last)
    steps = len(images) // _BATCH
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=epochs * steps)
    for epoch in range(epochs):
        print(f"Training, epoch {epoch + 1} of {epochs}", flush=True)
        for batch in torch.randperm(len(images))[: steps * _BATCH].view(steps, _BATCH).numpy():
            logits = network(torch.from_numpy(images[batch]))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, torch.from_numpy(labels[batch])).backward()
            optimizer.step()
            schedule.step()
    network.eval().to(memory_format=torch.contiguous_format)


def trained(
    kind: str, images: np.ndarray, labels: np.ndarray, cache: Path, epochs: int = 2, **sizes: int
) -> Path:
    """The ONNX file of one of the `NETWORKS`."""
    path = cache / f"{'-'.join(map(str, (kind, *sizes.values(), len(images), epochs)))}.onnx"
    if not path.exists():
        torch.manual_seed(0)
        network = NETWORKS[kind](**sizes)
        _train(network, images, labels, epochs)
        cache.mkdir(parents=True, exist_ok=True)
        names = {
            "input_names": ["image"],
            "output_names": ["logits"],
            "dynamic_axes": {"image": {0: "batch"}},
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The older exporter needs no further package.
            example = (torch.from_numpy(images[:1]),)
            torch.onnx.export(network, example, path.with_suffix(".part"), dynamo=False, **names)
        path.with_suffix(".part").replace(path)
    return path
