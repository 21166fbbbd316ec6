import numpy as np
import pytest

import uif_native as uif


@pytest.fixture(params=uif.variants())
def run(request):
    """Runs a bound operation on one variant, with one thread and three, which must give the same bytes."""

    def run(operation, out):
        before, results = out.copy(), []
        for threads in (1, 3):
            uif.set_num_threads(threads)
            out[...] = before
            operation()
            results.append(out.tobytes())
        assert results[0] == results[1]
        return out

    threads = uif.get_num_threads()
    with uif.use_variant(request.param):
        yield run
    uif.set_num_threads(threads)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
