"""How stored elements stand for numbers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .types import FLOAT32, INT32, Array, DType


class Encoding(NamedTuple):
    """Plain numbers, or integers for ``(q - zero_point) * scale``. Without an axis it is hashable."""

    dtype: DType
    scale: Any = None  # None for plain numbers, else a float, or a float32 vector along `axis`
    zero_point: Any = 0  # an int, or an int32 vector
    axis: int | None = None

    @property
    def quantized(self) -> bool:
        return self.scale is not None

    @property
    def parameters(self) -> tuple[float, int] | None:
        return None if self.scale is None else (self.scale, self.zero_point)

    def by_channel(self, channels: int) -> tuple[Array | None, Array | None]:
        """Scales and zero points for `channels` channels, repeated for each group if there are fewer."""
        if self.scale is None:
            return None, None
        if self.axis is None:
            return np.full(channels, self.scale, FLOAT32), np.full(channels, self.zero_point, INT32)
        if len(self.scale) == channels:
            return self.scale, self.zero_point
        return np.resize(self.scale, channels), np.resize(self.zero_point, channels)
