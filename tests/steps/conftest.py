import pytest

from .support import run_step


@pytest.fixture
def run(variant, set_threads):
    """Runs one step on each variant, with one thread and three, which must give the same bytes."""

    def run(kind, *inputs, **parameters):
        results = []
        for threads in (1, 3):
            set_threads(threads)
            results.append(run_step(kind, *inputs, **parameters))
        assert results[0].tobytes() == results[1].tobytes()
        return results[0]

    return run
