"""The operators of a model other than convolutions and matrix products.

Each checks its operands and returns a callable that runs it on those buffers, with the variant and the
threads of the moment. Arrays are float32 unless they are said to be 8-bit. The caller sees to it that `out`
overlaps no input, except that it may be one (pooling and resizing aside).
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Run: TypeAlias = Callable[[], None]
_Activation: TypeAlias = tuple[str, float, float]  # Kind, alpha and beta.
_Quantization: TypeAlias = tuple[float, int]  # Scale and zero point.
_PerAxis: TypeAlias = Sequence[int]

# Every operand has the shape of `out`, with any strides.
def copy(x: _Array, out: _Array, /) -> _Run:
    """Of any one type with 1, 2, 4 or 8 bytes."""

def unary(x: _Array, out: _Array, activation: _Activation, /) -> _Run:
    """An activation, or erf, exp, sqrt, elu, softplus or mish."""

def binary(op: str, a: _Array, b: _Array, out: _Array, activation: _Activation, /) -> _Run:
    """add, sub, mul, div, max, min or prelu."""

def affine(x: _Array, scale: _Array, shift: _Array, out: _Array, activation: _Activation, /) -> _Run: ...
def quantize(x: _Array, out: _Array, q: _Quantization, /) -> _Run: ...
def dequantize(x: _Array, out: _Array, q: _Quantization, /) -> _Run: ...
def quantized_binary(
    op: str,
    a: _Array,
    b: _Array,
    out: _Array,
    qa: _Quantization,
    qb: _Quantization,
    qout: _Quantization,
    activation: _Activation,
    /,
) -> _Run: ...
def lookup(x: _Array, table: _Array, out: _Array, /) -> _Run:
    """8-bit: the entry of `table` at each byte of `x`, read as uint8."""

# Images are (batch, 1 to 3 spatial axes, channels), with contiguous channels. `out` sets the output's size.
def max_pool(
    x: _Array, out: _Array, kernel: _PerAxis, strides: _PerAxis, dilations: _PerAxis, pads_before: _PerAxis, /
) -> _Run:
    """float32 or 8-bit. A window that holds only padding gives the type's lowest value."""

def average_pool(
    x: _Array,
    out: _Array,
    kernel: _PerAxis,
    strides: _PerAxis,
    dilations: _PerAxis,
    pads_before: _PerAxis,
    pads_after: _PerAxis,
    count_include_pad: bool,
    /,
    qx: _Quantization | None = None,
    qout: _Quantization | None = None,
) -> _Run: ...
def resize(x: _Array, out: _Array, indices: Sequence[_Array], weights: Sequence[_Array] | None, /) -> _Run:
    """For each axis, (output size, taps) int64 positions and weights. With no weights, of any type."""

def group_norm(
    x: _Array,
    scale: _Array,
    bias: _Array,
    out: _Array,
    groups: int,
    epsilon: float,
    activation: _Activation,
    /,
) -> _Run:
    """Of (batch, pixels, channels)."""

# Every array is C-contiguous.
def reduce(kind: str, x: _Array, out: _Array, /) -> _Run:
    """mean, sum, max or min, from (outer, n, inner) to (outer, inner)."""

def softmax(x: _Array, out: _Array, log: bool, /) -> _Run:
    """Over the middle of three axes."""

def layer_norm(x: _Array, scale: _Array, bias: _Array, out: _Array, epsilon: float, /) -> _Run:
    """Of each row of a matrix."""

def multiply_adds(count: int, /) -> float:
    """That many multiply-adds in registers, at once and on one thread: the benchmarks' ceiling."""
