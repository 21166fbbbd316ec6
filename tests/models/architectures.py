"""Narrow versions of well-known networks, with seeded weights."""

import torch
from torch import nn
from torch.nn import functional


def unit(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU, axes=2):
    conv = getattr(nn, f"Conv{axes}d")(
        inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False
    )
    return nn.Sequential(conv, getattr(nn, f"BatchNorm{axes}d")(outputs), activation())


def classifier(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(channels, 10))


class Joined(nn.Module):
    """`function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def residual(*layers):
    return Joined(lambda x, body: x + body(x), nn.Sequential(*layers))


def resnet():
    def bottleneck(inputs, width, stride):
        body = nn.Sequential(
            unit(inputs, width, 1),
            unit(width, width, 3, stride),
            unit(width, 4 * width, 1, activation=nn.Identity),
        )
        shortcut = (
            nn.Identity()
            if inputs == 4 * width
            else unit(inputs, 4 * width, 1, stride, activation=nn.Identity)
        )
        return Joined(
            lambda x, body, shortcut: functional.relu(body(x) + shortcut(x), inplace=True), body, shortcut
        )

    stem = nn.Sequential(unit(3, 16, 7, 2), nn.MaxPool2d(3, 2, 1))
    return nn.Sequential(
        stem, bottleneck(16, 8, 1), bottleneck(32, 8, 1), bottleneck(32, 16, 2), classifier(64)
    )


def inverted(inputs, outputs, kernel, stride, activation, *gate):
    wide = 4 * inputs
    layers = [
        unit(inputs, wide, 1, activation=activation),
        unit(wide, wide, kernel, stride, wide, activation),
        *gate,
    ]
    layers.append(unit(wide, outputs, 1, activation=nn.Identity))
    return residual(*layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def mobilenet():
    blocks = [inverted(8, 12, 3, 2, nn.ReLU6), inverted(12, 12, 3, 1, nn.ReLU6)]
    return nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 8, 3, 2), nn.ReLU6(), *blocks, classifier(12)
    )


def efficientnet():
    def excite(channels, gate):
        layers = (
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, 4, 1),
            nn.SiLU(),
            nn.Conv2d(4, channels, 1),
            gate,
        )
        return Joined(lambda x, weigh: x * weigh(x), nn.Sequential(*layers))

    first = inverted(8, 8, 5, 1, nn.SiLU, excite(32, nn.Sigmoid()))
    second = inverted(8, 16, 3, 2, nn.Hardswish, excite(32, nn.Hardsigmoid()))
    return nn.Sequential(unit(3, 8, 3, 2, activation=nn.SiLU), first, second, classifier(16))


def convnext():
    mixer = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))
    by_pixel = Joined(lambda x, mix: (0.5 * mix(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2), mixer)
    block = residual(nn.Conv2d(16, 16, 7, padding=3, groups=16), by_pixel)
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), block, nn.Conv2d(16, 24, 2, 2), classifier(24))


def densenet():
    def grow(x, *layers):
        features = [x]
        for layer in layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)

    layers = [nn.Sequential(nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, 6, 3, padding=1)) for n in (8, 14, 20)]
    return nn.Sequential(
        unit(3, 8, 3, 2), Joined(grow, *layers), unit(26, 12, 1), nn.AvgPool2d(2), classifier(12)
    )


def shufflenet():
    def shuffle(x, branch):
        kept, changed = x.chunk(2, 1)
        x = torch.cat([kept, branch(changed)], 1)
        batch, channels, height, width = x.shape
        return (
            x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(batch, -1, height, width)
        )

    blocks = [Joined(shuffle, nn.Sequential(unit(8, 8, 1), unit(8, 8, groups=8))) for _ in range(2)]
    return nn.Sequential(unit(3, 16, 3, 2), nn.MaxPool2d(3, 2, ceil_mode=True), *blocks, classifier(16))


def detector():
    """A backbone with pyramid pooling, and a feature pyramid with two outputs."""

    def pyramid(x, stem, down, fuse, head):
        fine = stem(x)
        pooled = [down(fine)]
        for _ in range(2):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = fuse(torch.cat(pooled, 1))
        boxes = head(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        return boxes.flatten(2).transpose(1, 2).sigmoid(), coarse

    down = unit(8, 16, 3, 2, activation=nn.LeakyReLU)
    return Joined(pyramid, unit(3, 8, 3, 2, activation=nn.SiLU), down, unit(48, 8, 1), nn.Conv2d(16, 5, 1))


def unet():
    def encode_and_decode(x, first, second, bottom, up, third, last):
        top = first(x)
        middle = second(functional.max_pool2d(top, 2))
        x = third(torch.cat([middle, up(bottom(functional.max_pool2d(middle, 2)))], 1))
        x = functional.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True)
        return last(torch.cat([top, x], 1)).softmax(1)

    last = nn.Conv2d(16, 3, 3, padding=1, padding_mode="reflect")
    parts = unit(3, 8), unit(8, 16), unit(16, 32), nn.ConvTranspose2d(32, 16, 2, 2), unit(32, 8), last
    return Joined(encode_and_decode, *parts)


def volumetric():
    normalised = nn.Conv3d(8, 8, 3, padding=1), nn.InstanceNorm3d(8, affine=True), nn.PReLU(8)
    inner = residual(nn.MaxPool3d(2), *normalised, nn.ConvTranspose3d(8, 8, 3, 2, 1, 1))
    return nn.Sequential(unit(2, 8, axes=3), inner, nn.GroupNorm(2, 8), nn.AvgPool3d(2), nn.Conv3d(8, 2, 1))


def temporal():
    dilated = residual(nn.Conv1d(16, 16, 3, padding=4, dilation=4), nn.Tanh())
    return nn.Sequential(
        unit(5, 16, 7, 2, axes=1), dilated, nn.MaxPool1d(2), nn.Conv1d(16, 4, 1), nn.LogSoftmax(1)
    )


IMAGE = (2, 3, 32, 40)
INPUT_SHAPES = {
    **dict.fromkeys((resnet, mobilenet, efficientnet, convnext, densenet, shufflenet, detector, unet), IMAGE),
    volumetric: (2, 2, 8, 12, 8),
    temporal: (2, 5, 64),
}


def seeded(architecture):
    """In evaluation mode, with normalisations that are not the identity."""
    torch.manual_seed(0)
    module = architecture().eval()
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            positive = name.endswith(("running_var", "weight"))
            tensor.uniform_(0.5, 1.5) if positive else tensor.normal_(0, 0.2)
        elif tensor.ndim > 1:
            nn.init.kaiming_normal_(tensor)
    return module
