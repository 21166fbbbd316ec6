import pytest


@pytest.fixture
def built(monkeypatch):
    """The models that torch.compile builds during the test, which runs without gradients."""
    from .compiling import watch_compilation  # It imports PyTorch.

    yield from watch_compilation(monkeypatch)
