"""Fourier transforms, their windows, and the mel scale."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.program import check_size
from ..._spec.types import FLOAT32, FLOAT64, INT64, Array, DType
from ..builder import Builder
from ..graph import Value, Work
from ..registry import expansion, operator
from ..sizes import Size, Sizes, Unknown, Varying, axis_index, replaced
from .host import host

# The weights of a window's cosines.
_WINDOWS = {"HannWindow": (0.5, -0.5), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _size(value: Value) -> Size:
    """What a tensor of one whole number holds. A run refuses any that is not positive."""
    numbers = value.integers if value.constant is not None else []
    return numbers[0] if len(numbers) == 1 and numbers[0] > 0 else Varying()


@operator("DFT", moved={"axis": INT64})
def fourier_transform(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Work:
    def result() -> Sizes:
        given = axis.integers if axis else [-2]
        if len(given) != 1 or (index := axis_index(given[0], x.rank)) == x.rank - 1:
            raise Unknown
        size = x.sizes[index]
        length = _size(dft_length) if dft_length else (size - 1) * 2 if inverse and onesided else size
        bins = length // 2 + 1 if onesided and not inverse else length
        return (*replaced(x.sizes, index, bins)[:-1], 1 if inverse and onesided else 2)

    return Work("dft", x.dtype, result, {"inverse": inverse, "onesided": onesided})


@operator("STFT")
def short_time_transform(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Work:
    def result() -> Sizes:
        if signal.rank not in (2, 3) or (window and window.rank != 1):
            raise Unknown
        batch, samples = signal.sizes[:2]
        length = window.sizes[0] if window else _size(frame_length) if frame_length else samples
        step = _size(frame_step)
        frames = (samples - length) // step + 1 if isinstance(step, int) else Varying()
        return batch, frames, length // 2 + 1 if onesided else length, 2

    return Work("stft", signal.dtype, result, {"onesided": onesided})


def _count(value: Array, name: str, least: int = 0) -> int:
    if value.size != 1 or value.dtype.kind not in "iu" or value.item() < least:
        raise ValueError(f"{name} must be one whole number of at least {least}, not {value}")
    return int(value.item())


def _register_window(name: str, weights: tuple[float, ...]) -> None:
    @operator(name)
    def window(size: Value, *, output_datatype: DType = FLOAT32, periodic: int = 1) -> Work:
        def compute(given: Array) -> Array:
            count = _count(given, "size")
            check_size((count, len(weights)), FLOAT64)
            angles = np.arange(count) * (2 * np.pi / np.float64(count if periodic else count - 1))
            values: Array = (np.cos(np.outer(angles, range(len(weights)))) * weights).sum(axis=1)
            return values

        return host(compute, output_datatype, lambda: (_size(size),))


for _name, _weights in _WINDOWS.items():
    _register_window(_name, _weights)


@expansion("HammingWindow")
def hamming_window(
    add: Builder,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: DType = FLOAT32,
    periodic: int = 1,
) -> Value:
    hann = add("HannWindow", size, output_datatype=FLOAT64, periodic=periodic)
    raised = add("Add", add("Mul", hann, np.array(2.0 * beta)), np.array(alpha - beta, FLOAT64))
    return add("Cast", raised, to=output_datatype)


def _mel_weights(bands: Array, length: Array, rate: Array, lowest: Array, highest: Array) -> Array:
    """A triangle for each band, whose corners are rounded down to whole bins."""
    count, size = _count(bands, "num_mel_bins"), _count(length, "dft_length")
    check_size((size // 2 + 1, count + 2, 4), FLOAT64)
    edges = np.array([lowest.item(), highest.item()], FLOAT64)
    low, high = np.log1p(edges / 700)  # Mels, but for a factor.
    hertz = 700 * np.expm1(low + np.arange(count + 2) * ((high - low) / (count + 2)))
    corners = (size + 1) * hertz // _count(rate, "sample_rate", 1)
    if not (edges[0] <= edges[1] and corners[0] >= 0 and corners[-1] <= size // 2 + 1):
        raise ValueError(f"the edges {edges.tolist()} must rise from 0 to at most half of the rate, {rate}")
    bins, left, centre, right = np.arange(size // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return np.where(bins == centre, 1, np.maximum(slopes, 0))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: DType = FLOAT32,
) -> Work:
    return host(_mel_weights, output_datatype, lambda: (_size(dft_length) // 2 + 1, _size(num_mel_bins)))
