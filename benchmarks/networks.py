"""The standard architectures. Weights are seeded, except where their values change the speed: in int8."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]
IMAGE = (3, 224, 224)


def _unit(
    channels: int,
    filters: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    activation: Activation = nn.ReLU,
) -> nn.Sequential:
    convolution = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters, momentum=None), activation())


def _classifier(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


class _Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut
        # A small branch, as training leaves it; else a deep network amplifies every rounding error.
        nn.init.constant_([m for m in body.modules() if isinstance(m, nn.BatchNorm2d)][-1].weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.body(x), self.shortcut(x))


class _SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        layers = nn.Conv2d(channels, squeezed, 1), nn.SiLU(), nn.Conv2d(squeezed, channels, 1), nn.Sigmoid()
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.mul(x, self.gate(x))


def _resnet(depths: Sequence[int], *, bottleneck: bool) -> nn.Module:
    relu = partial(nn.ReLU, inplace=True)
    layers: list[nn.Module] = [_unit(3, 64, 7, 2, activation=relu), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        filters = width * 4 if bottleneck else width
        for index in range(depth):
            stride = 2 if stage and not index else 1
            body = [_unit(channels, width, 1, activation=relu)] if bottleneck else []
            body.append(_unit(width if bottleneck else channels, width, 3, stride, activation=relu))
            body.append(_unit(width, filters, 1 if bottleneck else 3, activation=nn.Identity))
            projection = _unit(channels, filters, 1, stride, activation=nn.Identity)
            layers += [
                _Residual(nn.Sequential(*body), nn.Identity() if channels == filters else projection),
                relu(),
            ]
            channels = filters
    return nn.Sequential(*layers, *_classifier(channels))


def _inverted_residuals(
    stages: Sequence[tuple[int, ...]], activation: Activation, *, excite: bool
) -> nn.Module:
    layers: list[nn.Module] = [_unit(3, 32, 3, 2, activation=activation)]
    channels = 32
    for expansion, filters, depth, first_stride, kernel in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            wide = channels * expansion
            body = nn.Sequential(
                *([_unit(channels, wide, 1, activation=activation)] if expansion > 1 else []),
                _unit(wide, wide, kernel, stride, wide, activation),
                *([_SqueezeExcite(wide, channels // 4)] if excite else []),
                _unit(wide, filters, 1, activation=nn.Identity),
            )
            layers.append(_Residual(body, nn.Identity()) if (stride, channels) == (1, filters) else body)
            channels = filters
    return nn.Sequential(*layers, _unit(channels, 1280, 1, activation=activation), *_classifier(1280))


class _UNetLevel(nn.Module):
    def __init__(self, channels: int, width: int, levels_below: int) -> None:
        super().__init__()
        self.down = nn.Sequential(_unit(channels, width, 3), _unit(width, width, 3))
        self.below = None
        if levels_below:
            inner = _UNetLevel(width, 2 * width, levels_below - 1)
            self.below = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2))
            self.up = nn.Sequential(_unit(2 * width, width, 3), _unit(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(x)
        if self.below is not None:
            y = self.up(torch.cat([y, self.below(y)], dim=1))
        return y


# Expansion, filters, blocks, stride and kernel of each stage.
_MOBILENET = ((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3), (6, 96, 3, 1, 3),
              (6, 160, 3, 2, 3), (6, 320, 1, 1, 3))  # fmt: skip
_EFFICIENTNET = ((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5),
                 (6, 192, 4, 2, 5), (6, 320, 1, 1, 3))  # fmt: skip

ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: _resnet([2, 2, 2, 2], bottleneck=False),
    "resnet50": lambda: _resnet([3, 4, 6, 3], bottleneck=True),
    "mobilenetv2": lambda: _inverted_residuals(_MOBILENET, nn.ReLU6, excite=False),
    "efficientnetb0": lambda: _inverted_residuals(_EFFICIENTNET, nn.SiLU, excite=True),
    "unet": lambda: nn.Sequential(_UNetLevel(3, 32, 4), nn.Conv2d(32, 2, 1)),
}


def _pretrained_resnet50() -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
    network = ARCHITECTURES["resnet50"]()
    # Sorted by name, the published layers come in the order of ours.
    layers = sorted(
        {name.rpartition(".")[0] for name in weights}, key=lambda name: ("classifier" in name, name)
    )
    ours = [
        module for module in network.modules() if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.Linear)
    ]
    for layer, module in zip(layers, ours, strict=True):
        module.load_state_dict({name: weights[f"{layer}.{name}"] for name in module.state_dict()})
    return network


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    if name == "resnet50-pretrained":
        return _pretrained_resnet50().eval()
    network = ARCHITECTURES[name]()
    with torch.no_grad():
        network(torch.randn(2, *IMAGE))  # Sets the batch statistics, or activations fade to subnormals.
    return network.eval()


def export(name: str, batch: int, path: Path) -> None:
    example = (torch.zeros(batch, *IMAGE),)
    torch.onnx.export(
        build(name), example, path, input_names=["x"], output_names=["y"], opset_version=17, dynamo=False
    )


def export_int8(name: str, batch: int, path: Path) -> None:
    """By ONNX Runtime's own tool, in the types that it runs fastest on x86."""
    from onnxruntime import quantization

    images = iter([{"x": torch.randn(batch, *IMAGE).numpy()} for _ in range(2)])

    class Calibration:
        def get_next(self) -> object:
            return next(images, None)

    export(name, batch, path)
    types = quantization.QuantType
    quantization.quantize_static(
        path, path, Calibration(), per_channel=True, activation_type=types.QUInt8, weight_type=types.QInt8
    )


def main() -> None:
    name, batch, target = sys.argv[1:]
    unfinished = Path(target).with_suffix(".part.onnx")
    warnings.simplefilter("ignore")
    (export_int8 if name.endswith("-int8") else export)(name.removesuffix("-int8"), int(batch), unfinished)
    unfinished.replace(target)


if __name__ == "__main__":
    main()
