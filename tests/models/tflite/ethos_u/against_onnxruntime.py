"""Apart from `support.py`, which must work with nothing but the `ethos-u` extra."""

from ...support import reference
from .support import error_of, real_answers


def assert_near(result, source, x, bound):
    for actual, expected in zip(real_answers(result, x), reference(source, {"x": x}), strict=True):
        assert error_of(actual, expected) < bound
    assert result.report["check"]["error"] < bound
