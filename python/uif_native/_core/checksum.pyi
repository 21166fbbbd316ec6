from typing import Any

from numpy.typing import NDArray

# Of C-contiguous arrays. It is sure to change with any one element, and all but sure to with several.
def of(arrays: tuple[NDArray[Any], ...], /) -> tuple[int, int]: ...
