import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def serial_references():
    """On a busy machine, a BLAS's spinning threads make the many small reference products crawl."""
    with threadpool_limits(1):
        yield
