import pytest


@pytest.fixture
def run(variant, set_threads):
    """Runs a bound operation on each variant, with one thread and three, which must give the same bytes."""

    def run(operation, out):
        before, results = out.copy(), []
        for threads in (1, 3):
            set_threads(threads)
            out[...] = before
            operation()
            results.append(out.tobytes())
        assert results[0] == results[1]
        return out

    return run
