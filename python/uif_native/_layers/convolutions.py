"""The public convolutions. Each only states its signature, and passes its arguments on by name."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .activations import ActivationLike
from .conv_base import Convolution
from .conv_options import Padding, Sizes
from .operands import Operand, Out, Requantize, Result

# fmt: off


class Conv1d(Convolution):
    """`Conv2d` in one dimension, with layouts ``"NCW"`` and ``"NWC"``."""

    _RANK = 1

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
        layout: str = "NCW", weight_layout: str = "OIW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv1d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
    layout: str = "NCW", weight_layout: str = "OIW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """`conv2d` in one dimension, with layouts ``"NCW"`` and ``"NWC"``."""
    return Conv1d._apply_once(locals())


class Conv2d(Convolution):
    """``activation(convolution(x) + bias + residual)``, for any batch and image size.

    The layer packs its own copy of `weight` once, and may be called from several threads and pickled.

    Args:
        weight: ``(out, in / groups, height, width)``, or the order that `weight_layout` gives.
        bias: One value for each output channel.
        stride, dilation: An int, or one for each axis.
        padding: An int, one int or ``(before, after)`` pair for each axis, ``"valid"``, ``"same"`` (the odd
            cell goes last) or ``"same_lower"``.
        layout: ``"NCHW"`` or ``"NHWC"``, for the input and the result. The batch axis may be left out.
        activation: A name such as ``"relu"``, or a `Clamp`, `LeakyReLU` or `HardSigmoid`.
        algorithm: ``"auto"``, ``"direct"``, ``"winograd"``, or ``"measure"`` to time them at the first call.
        requantize: ``(scale, zero_point, dtype)``, to get a `Quantized`.
        device: ``"cpu"``, ``"hip"``, ``"hip:1"``, or ``"auto"`` for a GPU if one is usable.
        precision: ``"strict"`` allows only plain sums, and so no Winograd. ``"default"`` is what
            ``UIF_NATIVE_PRECISION`` says, and ``"fast"`` allows the error of TF32.
    """

    _RANK = 2

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
        layout: str = "NCHW", weight_layout: str = "OIHW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv2d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
    layout: str = "NCHW", weight_layout: str = "OIHW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """``activation(convolution(x, weight) + bias + residual)``; `Conv2d` describes the options.

    It prepares the weights at every call. A `Conv2d` is faster when they are used again.
    """
    return Conv2d._apply_once(locals())


class Conv3d(Convolution):
    """`Conv2d` in three dimensions, with layouts ``"NCDHW"`` and ``"NDHWC"``."""

    _RANK = 3

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
        layout: str = "NCDHW", weight_layout: str = "OIDHW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv3d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1, groups: int = 1, *,
    layout: str = "NCDHW", weight_layout: str = "OIDHW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """`conv2d` in three dimensions, with layouts ``"NCDHW"`` and ``"NDHWC"``."""
    return Conv3d._apply_once(locals())


class ConvTranspose1d(Convolution):
    """`ConvTranspose2d` in one dimension, with layouts ``"NCW"`` and ``"NWC"``."""

    _RANK, _TRANSPOSED = 1, True

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
        dilation: Sizes = 1, *,
        layout: str = "NCW", weight_layout: str = "IOW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv_transpose1d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
    dilation: Sizes = 1, *,
    layout: str = "NCW", weight_layout: str = "IOW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """`conv_transpose2d` in one dimension, with layouts ``"NCW"`` and ``"NWC"``."""
    return ConvTranspose1d._apply_once(locals())


class ConvTranspose2d(Convolution):
    """A transposed convolution, with the arguments of `torch.nn.functional.conv_transpose2d`.

    `weight` is ``(in, out / groups, height, width)``. `padding` is cut from the output, `output_padding` is
    added to the end of each axis, and ``padding="same"`` makes the output `stride` times the input's size.
    The other options are `Conv2d`'s.
    """

    _RANK, _TRANSPOSED = 2, True

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
        dilation: Sizes = 1, *,
        layout: str = "NCHW", weight_layout: str = "IOHW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv_transpose2d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
    dilation: Sizes = 1, *,
    layout: str = "NCHW", weight_layout: str = "IOHW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """A transposed convolution in one call; `ConvTranspose2d` describes the options."""
    return ConvTranspose2d._apply_once(locals())


class ConvTranspose3d(Convolution):
    """`ConvTranspose2d` in three dimensions, with layouts ``"NCDHW"`` and ``"NDHWC"``."""

    _RANK, _TRANSPOSED = 3, True

    def __init__(
        self, weight: Operand, bias: ArrayLike | None = None,
        stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
        dilation: Sizes = 1, *,
        layout: str = "NCDHW", weight_layout: str = "IODHW", activation: ActivationLike = None,
        algorithm: str = "auto", requantize: Requantize = None, device: str = "cpu",
        precision: str = "default",
    ) -> None:
        self._create(locals())


def conv_transpose3d(
    x: Operand, weight: Operand, bias: ArrayLike | None = None,
    stride: Sizes = 1, padding: Padding = 0, output_padding: Sizes = 0, groups: int = 1,
    dilation: Sizes = 1, *,
    layout: str = "NCDHW", weight_layout: str = "IODHW", activation: ActivationLike = None,
    residual: Operand | None = None, algorithm: str = "auto", out: Out = None,
    requantize: Requantize = None, device: str = "cpu", precision: str = "default",
) -> Result:
    """`conv_transpose2d` in three dimensions, with layouts ``"NCDHW"`` and ``"NDHWC"``."""
    return ConvTranspose3d._apply_once(locals())
