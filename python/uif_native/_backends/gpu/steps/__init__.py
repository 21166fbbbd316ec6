"""The kinds of step that a GPU runs. Each file registers some."""

from . import arithmetic, attention, indexing, pooling, products, resizing, rows, views  # noqa: F401
