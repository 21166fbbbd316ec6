"""More networks for Fashion-MNIST, of the kinds that one power of two for each tensor suits least."""

import torch
from torch import nn


def unit(inputs, outputs, activation, kernel=3, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


def head(channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)


class Beside(nn.Sequential):
    """Combines its input with what its layers make of that."""

    def __init__(self, combine, *layers):
        super().__init__(*layers)
        self.combine = combine

    def forward(self, x):
        return self.combine(x, super().forward(x))


def separable(width):
    """As MobileNetV1, with no shortcuts."""
    layers, inputs = [unit(1, width, nn.ReLU(), stride=2)], width
    for factor, stride in ((2, 1), (4, 2), (4, 1), (6, 1), (6, 1), (8, 1)):
        layers += (
            unit(inputs, inputs, nn.ReLU(), 3, stride, inputs),
            unit(inputs, factor * width, nn.ReLU(), 1),
        )
        inputs = factor * width
    return nn.Sequential(*layers, *head(inputs))


def gated(width):
    """As MobileNetV3, with hardswish and with a gate on each block's channels."""
    layers, inputs = [unit(1, width, nn.Hardswish(), stride=2)], width
    for factor, stride in ((1, 1), (2, 2), (2, 1), (2, 1)):
        wide, outputs = 3 * inputs, factor * width
        gate = nn.Conv2d(wide, inputs, 1), nn.ReLU(), nn.Conv2d(inputs, wide, 1), nn.Hardsigmoid()
        body = (
            unit(inputs, wide, nn.Hardswish(), 1),
            unit(wide, wide, nn.Hardswish(), 3, stride, wide),
            Beside(torch.mul, nn.AdaptiveAvgPool2d(1), *gate),
            unit(wide, outputs, nn.Identity(), 1),
        )
        layers.append(Beside(torch.add, *body) if stride == 1 else nn.Sequential(*body))
        inputs = outputs
    return nn.Sequential(*layers, unit(inputs, 8 * width, nn.Hardswish(), 1), *head(8 * width))


def joined(width):
    """As DenseNet, with concatenations, pools and normalisations of their own; and with leaky ReLUs."""
    layers, inputs = [unit(1, width, nn.LeakyReLU(0.1)), nn.MaxPool2d(2)], width
    for pool in (nn.Identity(), nn.AvgPool2d(3, 2, 1), nn.Identity(), nn.Identity()):
        body = nn.BatchNorm2d(inputs), nn.ReLU(), unit(inputs, width, nn.LeakyReLU(0.1))
        layers += Beside(lambda *parts: torch.cat(parts, 1), *body), pool
        inputs += width
    return nn.Sequential(*layers, unit(inputs, 8 * width, nn.ReLU(), 1), *head(8 * width))
