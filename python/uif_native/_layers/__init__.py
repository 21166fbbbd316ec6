"""Matrix products, convolutions and quantization: what `uif_native` loads at their first use."""

from typing import TYPE_CHECKING

from .._spec.plan import Plan
from .activations import Clamp, HardSigmoid, LeakyReLU
from .convolutions import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from .devices import to_device
from .linear import Linear
from .padding import pad
from .products import gemm, matmul, with_shortcut
from .quantization import Quantized, quantize

__all__ = [
    "Clamp",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "HardSigmoid",
    "LeakyReLU",
    "Linear",
    "Plan",
    "Quantized",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "gemm",
    "matmul",
    "pad",
    "quantize",
    "to_device",
]

if not TYPE_CHECKING:
    matmul = with_shortcut(matmul)

# Pickles record a class's module, and only the public one is kept for good.
for _name in __all__:
    globals()[_name].__module__ = "uif_native"
