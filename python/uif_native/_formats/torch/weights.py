"""Tells when the tensors that a model was packed from have changed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..._core import checksum
from ..._spec.types import Array


def _memory_of(array: Array) -> Array:
    """All that lies between its first element and its last. PyTorch has no negative strides."""
    span = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    elements = np.lib.stride_tricks.as_strided(array, [span // array.itemsize + 1], [array.itemsize])
    return elements.view(np.uint8)  # Weights that are mapped from a file need not be aligned.


class Watch:
    """PyTorch counts most writes, but not those of fused optimizers, through `.data` or NumPy, or in
    inference mode. Only reading every element finds those, which is what `thorough` does.
    """

    def __init__(self, weights: Sequence[torch.Tensor], arrays: Sequence[Array], *, thorough: bool) -> None:
        self._thorough = thorough
        self._memory = tuple(map(_memory_of, arrays))  # While this is held, no other tensor gets its address.
        self._addresses = [weight.data_ptr() for weight in weights]
        self._state = self._read_state(weights)

    def _read_state(self, weights: Sequence[torch.Tensor]) -> Sequence[int]:
        if self._thorough:
            return checksum.of(self._memory)
        return [0 if weight.is_inference() else weight._version for weight in weights]

    def sees_change(self, weights: Sequence[torch.Tensor]) -> bool:
        # The addresses come first: `share_memory_` frees the memory of a tensor that it moves.
        has_moved = [weight.data_ptr() for weight in weights] != self._addresses
        return has_moved or self._read_state(weights) != self._state
