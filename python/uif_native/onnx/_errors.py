"""ONNX Runtime's exceptions. Each error that we raise is one of them, and one of Python's own as well."""

from __future__ import annotations

import functools
from typing import Any

from .._formats.onnx.support import UnsupportedModelError

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class InvalidGraph(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoadCanceled(Exception): ...


class NoSuchFile(Exception): ...


class NotImplemented(Exception): ...


class RuntimeException(Exception): ...


# Only the real ONNX Runtime raises the rest.
class DeviceReset(Exception): ...


class EPFail(Exception): ...


class EngineError(Exception): ...


class ModelLoaded(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


Kind = type[Exception]
BY_NAME: dict[str, Kind] = {name: globals()[name] for name in __all__}
# Among these, ONNX Runtime's choice depends on the operator and on its own version, so we raise them all.
REFUSED_MODEL = NotImplemented, InvalidGraph, Fail
INVALID_MODEL = InvalidGraph, Fail, InvalidArgument
FAILED_NODE = Fail, InvalidArgument, RuntimeException

TRANSLATED = UnsupportedModelError, OSError, TypeError, ValueError, MemoryError


def also(error: Exception, *kinds: Kind) -> Exception:
    """The same error, which handlers of these kinds catch too. It must be one of `TRANSLATED`."""
    if isinstance(error, OSError):
        combined = _make((*kinds, type(error)), error.__reduce__()[1])
    else:
        combined = _make((*kinds, next(x for x in TRANSLATED if isinstance(error, x))), (str(error),))
    return combined.with_traceback(error.__traceback__)


def _make(bases: tuple[Any, ...], arguments: Any) -> Exception:
    return _combined(bases)(*arguments)


@functools.cache
def _combined(bases: tuple[Kind, ...]) -> Kind:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _make, (bases, bases[-1].__reduce__(error)[1])

    known_as = UnsupportedModelError if UnsupportedModelError in bases else bases[0]
    return type(known_as.__name__, bases, {"__module__": known_as.__module__, "__reduce__": reduce})
